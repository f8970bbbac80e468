# A small part of CIFAR-100, for methods that adapt DINOv2 ViT-S at 112 pixels: labels 0 to 49 in 5 tasks, with the first
# 20 training and 20 test images of each. Each seed shuffles the classes.
data:
  name: cifar100
  scenario: class
  classes: [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
    25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49]
  tasks: 5
  order_seed: run
  train_per_class: 20
  test_per_class: 20
  batch_size: 16
  mask_unseen: always
model:
  init_args:
    network:
      class_path: cllight.networks.Backbone
      init_args: {name: vit_small_patch14_dinov2.lvd142m, image_size: 112}
    optimizer: adam
    lr: 0.002
    schedule: cosine
    warmup_epochs: 0.5
    epochs: 2
