# The nearest class mean by each class's own Mahalanobis distance. Closed form, with no stored example.
model:
  class_path: cllight.methods.FeCAM
