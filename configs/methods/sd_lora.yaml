# SD-LoRA: a low-rank direction in a pretrained ViT for each task, whose magnitudes all go on training. No stored example.
model:
  class_path: cllight.methods.adapters.SDLoRA
  init_args: {optimizer: sgd, lr: 0.01, momentum: 0.9}
