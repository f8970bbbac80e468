"""A run: ``Fit``, the one training path, and the folder of checkpoints, results and reports that it writes."""
