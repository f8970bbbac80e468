seeds: 3
short:
  data.first_tasks: 2
  data.train_per_class: 3
  data.test_per_class: 1
  model.epochs: 1
  model.network.image_size: 32
rows:
  class_means:
    label: Class means, not adapted
    set: {data.crop_scale: null, data.flip: false}
