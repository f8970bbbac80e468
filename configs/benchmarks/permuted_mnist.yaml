# MNIST ten times over, each time with its pixels in a new order.
data:
  name: mnist
  scenario: domain
  tasks: 10
  batch_size: 128
model:
  init_args:
    network: {class_path: cllight.networks.MLP}
    optimizer: adam
    lr: 0.001
    epochs: 2
