# The best recipe found for 200 stored examples on Split-MNIST, by validation accuracy.
model:
  class_path: cllight.methods.CoresetReplay
  init_args:
    memory_size: 200
    alpha: 0.05
    beta: 2
    noise: auto
    shift: 0.04
    clip_norm: 1 # worth a point under Adam, and keeps SGD stable
