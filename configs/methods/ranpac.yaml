# Ridge on a random ReLU expansion. Closed form, with no stored example.
model:
  class_path: cllight.methods.RanPAC
