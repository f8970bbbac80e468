# Dark experience replay, with labels.
model:
  class_path: cllight.methods.DERPlusPlus
  init_args:
    memory_size: 200
    write: after
    alpha: 0.5
    beta: 2
    clip_norm: 5 # matching logits is stiff on wide features, where unclipped SGD can diverge
