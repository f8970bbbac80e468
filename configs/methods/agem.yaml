# Averaged gradient episodic memory.
model:
  class_path: cllight.methods.AGEM
  init_args:
    memory_size: 200
