# The NTK paper's spectral regulariser.
model:
  class_path: cllight.methods.Spectral
  init_args:
    probes: 50
    k: auto
    mu: 0.3
    clip_norm: 5 # the penalty is stiff enough to make unclipped SGD diverge
