# Orthogonal weights modification.
model:
  class_path: cllight.methods.OWM
  init_args:
    clip_norm: 10
