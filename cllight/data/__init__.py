"""Data sources, their division into tasks, and the DataModules that feed them."""

from cllight.data.base import Stream, Task
from cllight.data.examples import Batch, Examples
from cllight.data.stream import TaskStream

__all__ = ["Batch", "Examples", "Stream", "Task", "TaskStream"]
