# Scaled gradient projection.
model:
  class_path: cllight.methods.Projection
  init_args:
    hard: {class_path: cllight.spaces.SGP, init_args: {alpha: 10}}
