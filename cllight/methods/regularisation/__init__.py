"""Methods that add a penalty, on the weights or on the outputs."""
