model:
  init_args:
    network:
      class_path: cllight.networks.Backbone
      init_args: {name: vit_base_patch16_224.augreg_in21k, image_size: 224}
