# Dark experience replay, with labels.
model:
  class_path: cllight.methods.DERPlusPlus
  init_args:
    memory_size: 200
    alpha: 0.1
    beta: 0.5
