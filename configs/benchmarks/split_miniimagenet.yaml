# MiniImageNet, 20 tasks of 5 classes with a head each, on the reduced ResNet-18.
data:
  name: miniimagenet
  scenario: task
  tasks: 20
  order_seed: 37
  batch_size: 64
  validation: 0.02
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
model:
  init_args:
    network: {class_path: cllight.networks.ReducedResNet18}
    batch_statistics: true # as published; results.json also has the accuracy on stored statistics
    optimizer: sgd
    lr: 0.1
    epochs: 100
    schedule: plateau
    patience: 5
    lr_divisor: 3
    min_lr: 1.0e-3
