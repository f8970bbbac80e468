"""Sets of examples, held on the device and read a whole batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from cllight.data.disk_rows import DiskRows


class Batch(NamedTuple):
    x: Tensor  # what the network sees: uint8 images (N×C×H×W, channels-last), augmented in training
    y: Tensor  # the head's output for each example's class
    task: Tensor
    original: Tensor  # x before augmentation, which is what a memory should keep

    def join(self, other: "Batch") -> "Batch":
        return Batch(*map(torch.cat, zip(self, other, strict=True)))

    def take(self, rows: Tensor | slice) -> "Batch":
        return Batch(*(column[rows] for column in self))


def pick(inputs: Tensor | DiskRows, rows: Tensor) -> Tensor:
    """``inputs[rows]`` for channels-last inputs, as whole-row copies."""
    if isinstance(inputs, DiskRows):
        return inputs.read(rows)
    return inputs.movedim(1, -1).index_select(0, rows).movedim(-1, 1)


def places_in_class(labels: Tensor) -> Tensor:
    """For each example, how many of its class come before it."""
    ordered, by_class = labels.sort(stable=True)
    places = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(places).index_copy_(0, by_class, places)


@dataclass(frozen=True)
class Examples:
    """Some rows of a data set. Tasks share one ``inputs`` tensor, so dividing a set copies no image."""

    inputs: Tensor | DiskRows
    rows: Tensor
    labels: Tensor
    tasks: Tensor
    permutations: Tensor | None = None  # of the pixels, one for each task

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: Tensor | slice) -> Batch:
        x, tasks = pick(self.inputs, self.rows[positions]), self.tasks[positions]
        if self.permutations is not None:
            last = x.movedim(1, -1)
            x = last.flatten(1).gather(1, self.permutations[tasks]).view(last.shape).movedim(-1, 1)
        return Batch(x, self.labels[positions], tasks, x)

    def subset(self, positions: Tensor | slice) -> "Examples":
        return replace(self, rows=self.rows[positions], labels=self.labels[positions], tasks=self.tasks[positions])

    def sample(self, count: int | None = None) -> "Examples":
        """Up to ``count`` examples in random order."""
        return self.subset(torch.randperm(len(self))[:count].to(self.rows.device))

    def sample_evenly(self, count: int) -> "Examples":
        """Up to ``count`` random examples, shared between the classes as evenly as their sizes allow."""
        shuffled = self.sample()
        return shuffled.subset(shuffled.places_in_class().argsort(stable=True)[:count])

    def first_of_each_class(self, count: int | None) -> "Examples":
        return self if count is None else self.subset(self.places_in_class() < count)

    def places_in_class(self) -> Tensor:
        return places_in_class(self.labels)

    def batches(self, size: int) -> Iterator[Batch]:
        """In order. A last example joins the batch before it, because one example has no batch statistics."""
        starts = list(range(0, max(len(self) - 1, min(len(self), 1)), size))
        for start, stop in zip(starts, [*starts[1:], len(self)], strict=False):
            yield self[start:stop]

    @staticmethod
    def of(batch: Batch) -> "Examples":
        return Examples(batch.original, torch.arange(len(batch.y), device=batch.y.device), batch.y, batch.task)

    @staticmethod
    def union(parts: Sequence["Examples"]) -> "Examples":
        """Copies the images only if the parts do not share them."""
        if any(part.inputs is not parts[0].inputs for part in parts):
            return Examples.of(reduce(Batch.join, (part[:] for part in parts)))
        rows, labels, tasks = (
            torch.cat([getattr(part, name) for part in parts]) for name in ("rows", "labels", "tasks")
        )
        return replace(parts[0], rows=rows, labels=labels, tasks=tasks)
