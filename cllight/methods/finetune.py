"""The two bounds: remember nothing, and keep everything."""

from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from cllight.data import Stream, Task
from cllight.data.examples import Examples
from cllight.data.folder_stream import FolderStream
from cllight.engine.phases import Phase, Train
from cllight.errors import require
from cllight.methods.base import Method
from cllight.model.evaluation import Score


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
    tasks_learnt: Tensor

    def __init__(self, at_once: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.at_once = at_once
        self.register_buffer("tasks_learnt", torch.tensor(0))

    def accept(self, stream: Stream) -> None:
        require(
            not isinstance(stream, FolderStream),
            "joint training needs the old data, which a learner does not keep",
        )

    def _tasks(self) -> list[Task]:
        """Those that the present task trains on. A task under way keeps its own, if the run is made longer."""
        if self.cursor.task_steps:
            return self.stream.tasks[: int(self.tasks_learnt)]
        return self.stream.tasks[: self.stream.stop if self.at_once else self.cursor.task + 1]

    def phases(self) -> list[Phase]:
        return [Train()] if self.cursor.task_steps or self.cursor.task >= self.tasks_learnt else []

    def training_examples(self) -> Examples:
        return Examples.union([task.train for task in self._tasks()])

    def on_train_epoch_start(self) -> None:
        self.tasks_learnt.clamp_min_(len(self._tasks()))
        super().on_train_epoch_start()

    def validate(self) -> Score:
        losses, accuracies = zip(*(self.evaluate(task.index, task.validation) for task in self._tasks()), strict=True)
        return Score(fmean(losses), fmean(accuracies))

    def mixes_tasks(self) -> bool:
        return True

    def stored_examples(self) -> int:
        return sum(len(task.train) for task in self.stream.tasks[: self.cursor.task])
