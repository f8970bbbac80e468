# CIFAR-10, 5 tasks of 2 classes under a shared head. Add --data.scenario task for a head a task.
data:
  name: cifar10
  scenario: class
  tasks: 5
  batch_size: 128
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2470, 0.2435, 0.2616]
model:
  init_args:
    network: {class_path: cllight.networks.CNN}
    optimizer: adam
    lr: 0.001
    epochs: 5
