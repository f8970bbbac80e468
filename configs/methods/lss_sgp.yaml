# Dual-stage projection: a loss-sensitive penalty, then SGP.
model:
  class_path: cllight.methods.Projection
  init_args:
    soft: {class_path: cllight.spaces.LossSensitive, init_args: {alpha: 10}}
    hard: {class_path: cllight.spaces.SGP, init_args: {alpha: 10}}
    soft_weight: 0.001
    selection: joint
