"""Data sources, their division into tasks, and the DataModule that feeds them."""

from cllight.data.examples import Batch, Examples
from cllight.data.stream import TaskStream

__all__ = ["Batch", "Examples", "TaskStream"]
