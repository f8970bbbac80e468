# The NTK paper's LwF: distillation on stored probes.
model:
  class_path: cllight.methods.LwFProbes
  init_args:
    probes: 50
    strength: 1
    temperature: 2
    clip_norm: 5 # probes run on stored statistics, where unclipped SGD can diverge
