"""Sums over examples from which a closed-form head follows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cllight.linalg import add_symmetric
from cllight.memory.base import Memory, widened


class Moments(Memory):
    """Σwφφᵀ (or only its diagonal), Σwφ for each class, and Σw for each class, in float64."""

    second: Tensor
    by_class: Tensor
    weight: Tensor

    def __init__(self, diagonal: bool = False) -> None:
        super().__init__(second=torch.empty(0), by_class=torch.empty(0), weight=torch.empty(0))
        self.diagonal = diagonal

    def reserve(self, features: int, classes: int) -> None:
        shapes = {
            "second": (features,) if self.diagonal else (features, features),
            "by_class": (classes, features),
            "weight": (classes,),
        }
        for name, shape in shapes.items():
            setattr(self, name, torch.zeros(shape, dtype=torch.float64))

    def add_outputs(self, outputs: int, weights: Sequence[Tensor]) -> None:
        self.by_class, self.weight = widened(self.by_class, outputs), widened(self.weight, outputs)

    def reweigh(self, factors: Tensor) -> None:
        """Multiply the weight of each class's examples so far by its factor.

        The spread within classes is held as one sum, so it takes the mean factor. That is exact if they are all equal.
        """
        if not self.weight.any() or (factors[self.weight > 0] == 1).all():
            return
        common = factors @ self.weight / self.weight.sum()
        means = (
            self.by_class
            * ((factors - common) / self.weight.clamp_min(1e-300)).masked_fill(self.weight == 0, 0)[:, None]
        )
        self.second *= common
        self.second += (means * self.by_class).sum(0) if self.diagonal else means.T @ self.by_class
        self.by_class *= factors[:, None]
        self.weight *= factors

    def clear_residue(self) -> None:
        """After examples were taken out by negative weights, a class with none left holds only rounding error."""
        emptied = self.weight < 1e-12
        self.weight.masked_fill_(emptied, 0)
        self.by_class.masked_fill_(emptied[:, None], 0)
        if emptied.all():
            self.second.zero_()

    def add(self, features: Tensor, labels: Tensor, weights: Tensor) -> None:
        features = features.double()
        weighted = features * weights[:, None]
        if self.diagonal:
            self.second += (weighted * features).sum(0)
        else:
            add_symmetric(self.second, weighted, features)
        membership = (labels == torch.arange(len(self.weight), device=labels.device)[:, None]).double()
        self.by_class += membership @ weighted
        self.weight += membership @ weights
