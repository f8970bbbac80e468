# Experience replay from a reservoir.
model:
  class_path: cllight.methods.ER
  init_args:
    memory_size: 200
    write: after
