# No protection: the lower bound.
model:
  class_path: cllight.methods.Finetune
