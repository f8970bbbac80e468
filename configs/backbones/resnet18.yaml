model:
  init_args:
    network:
      class_path: cllight.networks.Backbone
      init_args: {name: resnet18.tv_in1k, image_size: 224}
