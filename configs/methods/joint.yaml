# Trains on every task seen so far: the upper bound.
model:
  class_path: cllight.methods.Joint
