"""A learner as a predictor needs it, whatever does the arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cllight.data.names import listed_tasks, task_number
from cllight.errors import require
from cllight.serving.stored import Choice, Stored


class Scores(NamedTuple):
    logits: np.ndarray  # images × the classes of one choice
    familiarity: np.ndarray  # of each image, in the units of that choice's percentiles


class Encoder(NamedTuple):
    """From a photo to what is scored: a backbone's features, or else the framed pixels."""

    side: int  # of the squares that photos are read as
    each: Callable[[Image.Image], np.ndarray]  # runs in the threads that decode
    together: Callable[[np.ndarray], np.ndarray] = np.asarray  # on a stack of those


@dataclass(frozen=True)
class Choices:
    """What a learner can choose among. A task of None stands for all classes."""

    classes: list[str]
    overall: Choice | None  # None where each task has its own head
    tasks: dict[str, Choice]

    @property
    def task_names(self) -> list[str]:
        """Without those whose classes were all forgotten."""
        return [name for name, choice in self.tasks.items() if choice.outputs]

    def find(self, wanted: str | int | None) -> str | None:
        """The task with this name, or this number from 1."""
        names = self.task_names
        if wanted is not None:
            return names[task_number(names, wanted)]
        require(self.overall, f"this learner has a head for each task: give --task, one of {listed_tasks(names)}")
        return None

    def of(self, task: str | None) -> Choice:
        chosen = self.overall if task is None else self.tasks[task]
        assert chosen, "``find`` requires a task of such a learner"
        return chosen

    @staticmethod
    def of_stored(stored: Stored) -> "Choices":
        return Choices(stored.classes, stored.overall, stored.tasks)

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Choices":
        tasks = {name: Choice(**fields) for name, fields in saved["tasks"].items()}
        return Choices(saved["classes"], saved["overall"] and Choice(**saved["overall"]), tasks)


class Model(NamedTuple):
    choices: Choices
    encoder: Encoder
    score: Callable[[np.ndarray, str | None], Scores]  # of what the encoder gave, for a task


def by_greatest_logit(logits: np.ndarray) -> Scores:
    """How a learner whose state is a checkpoint measures familiarity."""
    return Scores(logits, logits.max(1))
