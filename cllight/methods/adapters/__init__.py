"""Methods that adapt a pretrained backbone, task after task."""
