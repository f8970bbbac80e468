# GPCNS joined with the features, protected in full.
model:
  class_path: cllight.methods.Projection
  init_args:
    hard: {class_path: cllight.spaces.GPCNS, init_args: {features: own, alpha: .inf}}
