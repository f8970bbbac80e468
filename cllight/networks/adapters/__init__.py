"""What is trained on a frozen backbone: low-rank updates, branches beside its layers, and prompts."""
