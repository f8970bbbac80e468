# The nearest class mean. Closed form, with no stored example.
model:
  class_path: cllight.methods.ClassMeans
