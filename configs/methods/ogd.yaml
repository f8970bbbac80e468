# Orthogonal gradient descent.
model:
  class_path: cllight.methods.OGD
  init_args:
    examples: 200
