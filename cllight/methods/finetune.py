"""The two bounds: remember nothing, and keep everything."""

from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from cllight.data.examples import Examples
from cllight.data.folder_stream import FolderStream
from cllight.data.stream import TaskStream
from cllight.errors import require
from cllight.methods.base import Method


class Finetune(Method):
    """Train on each task in turn, with no protection."""

    static_step = True


class Joint(Method):
    """Train on all the tasks seen so far.

    Args:
        at_once: Train once, on every task, as the projection paper's Multitask row does. Each row of the accuracy
            matrix then describes that one model.
    """

    static_step = True
    mixes_tasks = True
    tasks_learnt: Tensor

    def __init__(self, at_once: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.at_once = at_once
        self.register_buffer("tasks_learnt", torch.tensor(0))

    def accept(self, stream: TaskStream) -> None:
        require(
            not isinstance(stream, FolderStream),
            "joint training needs the old data, which a learner does not keep",
        )

    def _horizon(self) -> int:
        if self.cursor.epoch or self.cursor.task_steps:
            return int(self.tasks_learnt)
        return self.stream.stop if self.at_once else self.cursor.task + 1

    def needs_training(self) -> bool:
        return self.cursor.task >= self.tasks_learnt.item()

    def on_task_start(self) -> None:
        self.tasks_learnt.clamp_min_(self._horizon())

    def training_examples(self) -> Examples:
        return Examples.union([task.train for task in self.stream.tasks[: self._horizon()]])

    def validate(self) -> tuple[float, float]:
        tasks = enumerate(self.stream.tasks[: self._horizon()])
        losses, accuracies = zip(*(self.evaluate(index, task.validation) for index, task in tasks), strict=True)
        return fmean(losses), fmean(accuracies)

    def stored_examples(self) -> int:
        return sum(len(task.train) for task in self.stream.tasks[: self.cursor.task])
