# ImageNet-R for methods that adapt a ViT-B/16: 10 tasks of 20 classes at 224 pixels, in [0, 1] with no mean or std.
# The weights, order and training differ between papers: configs/tables/adapters_vit_imagenet_r.yaml has each one's.
# Put your copy under <data root>/imagenet_r, as train/CLASS and test/CLASS folders. It takes 6 GB of memory.
data:
  name: imagenet_r
  scenario: class
  tasks: 10
  order_seed: 1993
  batch_size: 128
  mask_unseen: always
  image_size: 256
  crop_scale: [0.08, 1.0]
  flip: true
model:
  init_args:
    network:
      class_path: cllight.networks.Backbone
      init_args:
        name: vit_base_patch16_224.augreg_in21k
        image_size: 224
        options:
          pretrained_cfg_overlay: {crop_pct: 0.875, interpolation: bilinear, mean: [0.0, 0.0, 0.0], std: [1.0, 1.0, 1.0]}
    optimizer: adam
    lr: 0.001
    epochs: 50
