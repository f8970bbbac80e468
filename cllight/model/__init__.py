"""A network that knows which outputs and statistics belong to each task."""
