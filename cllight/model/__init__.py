"""A network that knows which outputs and statistics belong to each task."""

from cllight.model.heads import MASKED_LOGIT
from cllight.model.task_model import TaskModel

__all__ = ["MASKED_LOGIT", "TaskModel"]
