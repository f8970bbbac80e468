# CIFAR-100, 10 tasks of 10 classes under a shared linear head on a frozen ResNet-18.
# Add -c configs/backbones/NAME.yaml for another backbone, and --data.tasks 20 for tasks of 5 classes.
data:
  name: cifar100
  scenario: class
  tasks: 10
  batch_size: 128
model:
  init_args:
    network: {class_path: cllight.networks.Backbone, init_args: {name: resnet18.tv_in1k}}
    optimizer: adam
    lr: 0.001
    epochs: 5
