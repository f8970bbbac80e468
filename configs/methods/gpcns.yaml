# Gradient projection in the common null space of past tasks' gradients.
model:
  class_path: cllight.methods.Projection
  init_args:
    hard: {class_path: cllight.spaces.GPCNS, init_args: {alpha: 5}}
