# Dual-stage projection: a loss-sensitive penalty, then TRGP. Needs a head for each task.
model:
  class_path: cllight.methods.Projection
  init_args:
    soft: {class_path: cllight.spaces.LossSensitive, init_args: {alpha: 10}}
    hard: {class_path: cllight.spaces.GPM}
    trust_region: {class_path: cllight.spaces.TrustRegion}
    soft_weight: 0.001
    selection: joint
