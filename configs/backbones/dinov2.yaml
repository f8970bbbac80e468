model:
  init_args:
    network:
      class_path: cllight.networks.Backbone
      init_args: {name: vit_base_patch14_dinov2.lvd142m, image_size: 224}
