"""A CUDA device simulated on the CPU, as a pytest plugin: ``pytest -p simulated_gpu.plugin -m gpu``.

Lightning's real CUDA accelerator drives it. Like a GPU, it refuses mixed devices, NumPy views and CPU generators, knows
which calls wait for the device, has its own random numbers, rounds convolutions to TF32 unless told not to, and replays
graphs with the values and addresses that were captured. It knows nothing of kernels, memory, streams, NCCL or CUDA's
autocast rules. It changes torch for good, so it needs a process of its own.
"""
