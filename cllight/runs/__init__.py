"""What a run folder holds: its configuration, checkpoint, results and pictures."""
