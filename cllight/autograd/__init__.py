"""Reaching into a network's layers: their calls, their gradients as factors, and a whole gradient."""
