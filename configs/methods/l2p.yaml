# L2P: a pool of prompt tokens for a pretrained ViT, chosen for each image by their keys. No stored example.
model:
  class_path: cllight.methods.L2P
