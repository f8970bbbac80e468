"""The parts of a training step and of a task schedule."""
