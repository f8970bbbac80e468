"""True and predicted classes, and the figures that follow from them. Any kind of learner or run gives these."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from cllight.errors import require

MOST_IN_LISTS = 1000  # classes; the confusion of 10,000 would take 800 MB as lists
NOTHING_HELD = "this learner keeps no image to be scored on: give a FOLDER"


@dataclass(frozen=True)
class Answers:
    """True and predicted classes."""

    labels: Tensor
    predicted: Tensor

    @staticmethod
    def joined(parts: list["Answers"]) -> "Answers":
        return Answers(torch.cat([part.labels for part in parts]), torch.cat([part.predicted for part in parts]))

    def among(self, labels: Tensor) -> "Answers":
        chosen = torch.isin(self.labels, labels)
        return Answers(self.labels[chosen], self.predicted[chosen])

    def recalls(self) -> dict[int, float]:
        """The accuracy on each class that was asked about, in percent."""
        asked = self.labels.bincount().tolist()
        right = self.labels[self.predicted == self.labels].bincount(minlength=len(asked)).tolist()
        return {label: 100 * right[label] / count for label, count in enumerate(asked) if count}

    def accuracy(self) -> float | None:
        """Each class counts the same, or large ones would hide how small ones fare."""
        return fmean(self.recalls().values()) if len(self.labels) else None


@dataclass(frozen=True)
class Tally:
    """Of a class or a task."""

    name: str
    images: int
    accuracy: float | None  # None where it has no image


@dataclass(frozen=True)
class Scorecard:
    """Accuracies are in percent."""

    accuracy: float  # over all images
    balanced_accuracy: float  # the mean over the classes that have any
    classes: list[Tally]
    confusion: Sequence[list[int]]  # a row for each true class, a column for each answer, in the order of ``classes``
    tasks: list[Tally] = field(default_factory=list)  # as in the last row of results.json; empty for a folder
    unknown_classes: list[str] = field(default_factory=list)  # a folder's, which are left out
    already_learnt: int = 0  # how many of a folder's images were left out for that
    # A benchmark run's, as in results.json, with the last row measured afresh:
    pooled_acc: float | None = None
    average_incremental_acc: float | None = None
    max_forgetting: float | None = None
    task_il_acc: float | None = None


@dataclass(frozen=True)
class SparseRows(Sequence[list[int]]):
    """A square of counts that are mostly zero. A row is made when it is read."""

    counts: list[Counter[int]]

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        row = [0] * len(self)
        for column, count in self.counts[index].items():
            row[column] = count
        return row


def scorecard(classes: Sequence[str], answers: Answers) -> Scorecard:
    count, recalls = len(classes), answers.recalls()
    confusion = SparseRows([Counter() for _ in classes])
    for label, predicted in zip(answers.labels.tolist(), answers.predicted.tolist(), strict=True):
        confusion.counts[label][predicted] += 1
    images = answers.labels.bincount(minlength=count).tolist()
    tallies = [Tally(name, images[label], recalls.get(label)) for label, name in enumerate(classes)]
    right = int((answers.labels == answers.predicted).sum())
    rows = list(confusion) if count <= MOST_IN_LISTS else confusion
    return Scorecard(100 * right / sum(images), fmean(recalls.values()), tallies, rows)


def held_scorecard(classes: Sequence[str], overall: Answers, by_task: Mapping[str, Answers]) -> Scorecard:
    """Of a learner, on the photos that it keeps for scoring."""
    require(len(overall.labels), "no class of this learner can be scored: give a FOLDER")
    tasks = [Tally(name, len(own.labels), own.accuracy()) for name, own in by_task.items()]
    return replace(scorecard(classes, overall), tasks=tasks)
