"""A learner's answers on its held-out sets, before and after a task."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from cllight.callbacks.base import TaskCallback

if TYPE_CHECKING:
    from cllight.methods.base import Method


def answers(method: "Method", known_classes: int) -> list[Tensor | None]:
    """For each task, the predicted class of each held-out example; None where there is nothing to ask."""
    found: list[Tensor | None] = []
    for index, task in enumerate(method.stream.tasks):
        with torch.no_grad(), method.inference(index):
            parts = [
                logits[:, :known_classes].argmax(1) for _, logits in method.predictions(task.test) if known_classes
            ]
        found.append(torch.cat(parts) if parts else None)
    return found


def accuracy(predicted: Tensor | None, labels: Tensor) -> float | None:
    return None if predicted is None else 100 * int((predicted == labels).sum()) / len(labels)


class ScoreBefore(TaskCallback):
    """The head has already grown, but the saved learner could not name the new classes."""

    def __init__(self, known_classes: int) -> None:
        self.known_classes = known_classes

    def on_task_start(self, method: "Method") -> None:
        self.answers = answers(method, self.known_classes)
        pairs = zip(self.answers, method.stream.tasks, strict=True)
        method.measurements["accuracy_before"] = [accuracy(predicted, task.test.labels) for predicted, task in pairs]
        for note in getattr(method.stream, "notes", ()):
            method.notify(note)
