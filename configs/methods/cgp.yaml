# Class gradient projection.
model:
  class_path: cllight.methods.CGP
  init_args:
    similarity: 0.7
    contrast: 0.1
