# Trust region gradient projection. Needs a head for each task.
model:
  class_path: cllight.methods.Projection
  init_args:
    hard: {class_path: cllight.spaces.GPM}
    trust_region: {class_path: cllight.spaces.TrustRegion}
    selection: joint
