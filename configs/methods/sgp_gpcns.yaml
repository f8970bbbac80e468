# GPCNS joined with the features, with scaled protection.
model:
  class_path: cllight.methods.Projection
  init_args:
    hard: {class_path: cllight.spaces.GPCNS, init_args: {features: own, alpha: 1.5}}
