"""Work at task boundaries. A callback keeps no state: it fills a memory that the method owns."""

from cllight.callbacks.base import TaskCallback

__all__ = ["TaskCallback"]
