# GPCNS joined with the features, and a trust region. Needs a head for each task.
model:
  class_path: cllight.methods.Projection
  init_args:
    hard: {class_path: cllight.spaces.GPCNS, init_args: {features: shared, alpha: 4.5}}
    trust_region: {class_path: cllight.spaces.TrustRegion}
    selection: joint
