# Signs, for methods that adapt DINOv2 ViT-S: GTSRB's 43 classes at 112 pixels, with 60 training and 30 test images each.
# Any data.validation above 0 adds 30 validation images a class, from other tracks. Each seed shuffles the classes.
data:
  name: gtsrb_signs
  scenario: class
  task_sizes: [11, 8, 8, 8, 8]
  order_seed: run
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
