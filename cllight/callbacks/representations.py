"""What each layer's inputs look like on a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cllight.autograd.calls import Call
from cllight.autograd.layers import Layer, record_calls
from cllight.errors import require, require_non_negative, require_positive
from cllight.model import TaskModel

HIGHEST_THRESHOLD = 0.999  # a growing threshold would otherwise reach 1 and fill every layer at once
MOST_PATCHES = 25_600  # where no count is given for a layer, it uses the first images that stay within this


def layer_calls(model: TaskModel, x: Tensor, layers: Sequence[Layer]) -> Iterator[tuple[Layer, list[Call]]]:
    """Each layer with its calls on ``x``."""
    _, calls = record_calls(lambda: model(x))
    return ((layer, [call for call in calls if call.weight is layer.weight]) for layer in layers)


def first_examples(call: Call, count: int, total: int) -> Call:
    """The call on only ``count`` of its ``total`` examples; all of it where its first dimension is something else."""
    return call if len(call.x) % total else call._replace(x=call.x[: count * len(call.x) // total])


@dataclass(frozen=True)
class Sampling:
    """How representation matrices are drawn, and how much of their energy a basis keeps."""

    examples: int
    layer_examples: Sequence[int] | None
    threshold: float
    threshold_growth: float

    def __post_init__(self) -> None:
        require_positive(basis_examples=self.examples, layer_examples=min(self.layer_examples or [1]))
        require_non_negative(threshold_growth=self.threshold_growth)
        require(0 <= self.threshold <= 1, f"threshold must be from 0 to 1, not {self.threshold}")

    def require_count_for_each(self, layers: Sequence[Layer]) -> None:
        fits = not self.layer_examples or len(self.layer_examples) == len(layers)
        require(fits, f"layer_examples needs one count for each of {len(layers)} shared layers")

    def threshold_for(self, task: int) -> float:
        return max(self.threshold, min(self.threshold + self.threshold_growth * task, HIGHEST_THRESHOLD))

    def rows(self, position: int, layer: Layer, calls: Sequence[Call], total: int) -> Tensor:
        """Rᵀ for the layer at ``position``, from its calls on ``total`` examples."""
        if self.layer_examples:
            count = self.layer_examples[position]
        else:
            count = max(1, MOST_PATCHES // sum(len(layer.rows(first_examples(call, 1, total))) for call in calls))
        parts = [layer.rows(first_examples(call, count, total)) for call in calls]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def matrices(self, model: TaskModel, x: Tensor) -> Iterator[Tensor]:
        """Rᵀ for each shared layer, from one batch. The network runs at once, and the matrices are made in turn."""
        calls = layer_calls(model, x, model.shared_layers)
        return (self.rows(position, layer, own, len(x)) for position, (layer, own) in enumerate(calls))
