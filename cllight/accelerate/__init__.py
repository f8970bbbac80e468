"""Faster ways to the same numbers: kernels, batches shared between ranks, and CUDA graphs."""
