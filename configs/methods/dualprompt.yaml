# DualPrompt: a shared prefix for a pretrained ViT, and an expert prefix for each task. No stored example.
model:
  class_path: cllight.methods.DualPrompt
