"""The hooks of a task sequence."""

from typing import TYPE_CHECKING

from lightning.pytorch import Callback

if TYPE_CHECKING:
    from cllight.methods.base import Method


class TaskCallback(Callback):
    """A Lightning callback with hooks for tasks. They run on every rank, without gradients, and with the same seed."""

    def on_task_start(self, method: "Method") -> None:
        """Before the task's first step."""

    def on_task_end(self, method: "Method") -> None:
        """After the best weights are restored, and before testing."""

    def on_epoch_recorded(self, method: "Method", metrics: dict[str, float]) -> None:
        """After an epoch and its validation."""

    def on_resumable(self, method: "Method") -> None:
        """Between epochs and between tasks, whenever a run could continue from the method's state."""

    def on_task_recorded(self, method: "Method") -> None:
        """After the task is in ``method.history``."""
