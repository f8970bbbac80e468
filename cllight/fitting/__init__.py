"""The one training path: options in, a run folder out."""
