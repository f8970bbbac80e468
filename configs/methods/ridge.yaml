# Ridge regression, equal to joint training. Closed form, with no stored example.
model:
  class_path: cllight.methods.Ridge
