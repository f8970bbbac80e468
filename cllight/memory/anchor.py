"""A quadratic pull towards old weights."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from cllight.memory.base import Memory, WeightList


class Anchor(Memory):
    """Σ F ⊙ (θ − θ*)². A sum of such terms is one such term, so its size does not grow with the tasks."""

    def __init__(self) -> None:
        super().__init__()
        self.importance, self.centre = WeightList("sum"), WeightList("mean")

    def add(self, importance: Iterable[Tensor], weights: Sequence[Tensor], recentre: bool = False) -> None:
        """Add a term centred on ``weights``. With ``recentre`` the earlier terms move there too."""
        if not len(self.centre):
            self.importance.replace(torch.zeros_like(weight) for weight in weights)
            self.centre.replace(weight.clone() for weight in weights)
        for total, centre, new, weight in zip(self.importance, self.centre, importance, weights, strict=True):
            total += new
            centre.lerp_(
                weight.detach(), torch.ones_like(total) if recentre else torch.where(total > 0, new / total, 1)
            )
