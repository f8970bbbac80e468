# CODA-Prompt: prefixes for a pretrained ViT, summed for each image from components that each task adds. No stored example.
model:
  class_path: cllight.methods.CODAPrompt
