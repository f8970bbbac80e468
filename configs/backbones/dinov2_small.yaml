# DINOv2 ViT-S at 112 pixels: small enough to adapt on a CPU.
model:
  init_args:
    network:
      class_path: cllight.networks.Backbone
      init_args: {name: vit_small_patch14_dinov2.lvd142m, image_size: 112}
