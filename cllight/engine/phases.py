"""A task is a list of phases. Most methods have one, which trains everything on the task's examples."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import Tensor, nn

from cllight.data.examples import Batch, Examples

Terms = dict[str, Tensor]


@dataclass(frozen=True)
class Train:
    """Epochs of steps, with a fresh optimiser and schedule. Whatever is left out is the method's own."""

    parameters: nn.Module | Iterable[Tensor] | None = None
    on: Examples | Batch | None = None
    loss: Callable[[Batch], Terms] | None = None
    epochs: int | None = None
    lr: float | None = None


@dataclass(frozen=True)
class Solve:
    """One call without gradients, such as a fit in closed form."""

    run: Callable[[], None]


Phase = Train | Solve
