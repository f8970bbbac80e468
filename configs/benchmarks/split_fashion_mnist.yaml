# Fashion-MNIST, with the Split-MNIST protocol.
data:
  name: fashion_mnist
  scenario: class
  tasks: 5
  batch_size: 128
model:
  init_args:
    network: {class_path: cllight.networks.MLP}
    optimizer: adam
    lr: 0.001
    epochs: 2
