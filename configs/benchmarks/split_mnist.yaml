# MNIST, 5 tasks of 2 classes under a shared head. Add --data.scenario task for a head a task.
data:
  name: mnist
  scenario: class
  tasks: 5
  batch_size: 128
model:
  init_args:
    network: {class_path: cllight.networks.MLP}
    optimizer: adam
    lr: 0.001
    epochs: 2
