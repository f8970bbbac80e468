# InfLoRA: a low-rank update of a pretrained ViT for each task, outside the inputs that old tasks used. No stored example.
model:
  class_path: cllight.methods.adapters.InfLoRA
