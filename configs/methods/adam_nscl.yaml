# Adam-NSCL. It sets its own optimiser, so give this file after the benchmark.
model:
  class_path: cllight.methods.AdamNSCL
  init_args:
    optimizer: adam
    lr: 1.0e-4
    min_lr: 1.0e-6
    weight_decay: 5.0e-5
