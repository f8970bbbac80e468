"""Examples with the hashes of their images, which order them the same way whenever and however they arrived."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cllight.data.examples import Examples, places_in_class

SAMPLE = 2048  # examples that one choice or figure rests on, so that it costs the same however many are held


def in_turns(groups: Tensor, per_group: int | None = None) -> Tensor:
    """An order that takes the first of each group, then the second of each, and so on."""
    places, order = places_in_class(groups).sort(stable=True)
    return order if per_group is None else order[places < per_group]


def even_order(labels: Tensor, keys: Tensor, per_class: int) -> Tensor:
    """The positions of each class's lowest key, then those of its next, and so on; each round in the keys' order."""
    by_key = keys.argsort(stable=True)
    return by_key[in_turns(labels[by_key], per_class)]


def choose_evenly(labels: Tensor, keys: Tensor, per_class: int, most: int | None = None) -> Tensor:
    """A mask of each class's lowest keys, shared between the classes as evenly as their sizes allow."""
    return torch.zeros_like(labels, dtype=torch.bool).index_fill_(0, even_order(labels, keys, per_class)[:most], True)


@dataclass(frozen=True)
class Sample:
    examples: Examples
    keys: Tensor

    def __len__(self) -> int:
        return len(self.keys)

    def subset(self, chosen: Tensor) -> "Sample":
        return Sample(self.examples.subset(chosen), self.keys[chosen])

    def evenly(self, per_class: int, most: int | None = None) -> "Sample":
        return self.subset(choose_evenly(self.examples.labels, self.keys, per_class, most))

    def state(self) -> dict[str, Any]:
        batch = self.examples[:]
        return {"inputs": batch.x, "labels": batch.y, "tasks": batch.task, "keys": self.keys}

    @staticmethod
    def from_states(states: Sequence[dict[str, Any]], device: torch.device) -> "Sample":
        inputs, labels, tasks, keys = (
            torch.cat([state[name].to(device) for state in states]) for name in ("inputs", "labels", "tasks", "keys")
        )
        return Sample(Examples(inputs, torch.arange(len(keys), device=device), labels, tasks), keys)
