# RanPAC in full: an adapter trained on the first task, and then ranpac.yaml's head. No stored example.
model:
  class_path: cllight.methods.adapters.AdaptedRanPAC
  init_args: {optimizer: sgd, lr: 0.01, momentum: 0.9, weight_decay: 0.0005, schedule: cosine}
