# scikit-learn's bundled 8×8 digits, 5 tasks of 2 classes under a shared head. Works offline.
data:
  name: digits
  scenario: class
  tasks: 5
  batch_size: 32
model:
  init_args:
    network: {class_path: cllight.networks.MLP}
    optimizer: adam
    lr: 0.001
    epochs: 15
