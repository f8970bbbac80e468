# The best recipe found for a pretrained ViT with no stored image: softly projected LoRA under a whitened head.
model:
  class_path: cllight.methods.adapters.BestAdapter
  init_args: {optimizer: adam, lr: 0.002, schedule: cosine, warmup_epochs: 0.5, epochs: 2}
