# SLCA: slow fine-tuning of a pretrained backbone, and a head aligned on each class's Gaussian. No stored example.
model:
  class_path: cllight.methods.adapters.SLCA
  init_args: {optimizer: sgd, lr: 0.01, momentum: 0.9, weight_decay: 0.0005}
