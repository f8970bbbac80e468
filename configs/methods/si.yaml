# Synaptic intelligence.
model:
  class_path: cllight.methods.SI
  init_args:
    strength: 1
