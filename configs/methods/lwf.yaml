# Learning without forgetting, with no stored example.
model:
  class_path: cllight.methods.LwF
  init_args:
    strength: 1
    temperature: 2
