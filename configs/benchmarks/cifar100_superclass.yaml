# CIFAR-100's 20 superclasses of 5 classes with a head each, on LeNet.
data:
  name: cifar100
  scenario: task
  tasks: 20
  superclasses: true
  batch_size: 64
  validation: 0.05
model:
  init_args:
    network: {class_path: cllight.networks.LeNet}
    optimizer: sgd
    lr: 0.01
    epochs: 50
    schedule: plateau
    patience: 6
    lr_divisor: 2
    min_lr: 1.0e-5
