# CIFAR-100, 10 tasks of 10 classes with a head each, on AlexNet.
data:
  name: cifar100
  scenario: task
  tasks: 10
  batch_size: 64
  validation: 0.05
  mean: [0.49137, 0.48235, 0.44667]
  std: [0.24706, 0.24353, 0.26157]
model:
  init_args:
    network: {class_path: cllight.networks.AlexNet}
    batch_statistics: true # as published; results.json also has the accuracy on stored statistics
    optimizer: sgd
    lr: 0.05
    epochs: 200
    schedule: plateau
    patience: 6
    lr_divisor: 2
    min_lr: 5.0e-5
