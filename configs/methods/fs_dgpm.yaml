# Flattening sharpness for dynamic gradient projection memory.
model:
  class_path: cllight.methods.FSDGPM
  init_args:
    memory_size: 1000
