"""Sums over examples from which a closed-form head follows."""

import torch
from torch import Tensor

from cllight.linalg import add_symmetric
from cllight.memory.base import Memory, widened
from cllight.memory.classes import ClassMap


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

    def reindex_classes(self, classes: ClassMap) -> None:
        """The spread within classes is one sum, so a removed class's mean leaves it and its spread stays."""
        removed = (classes.labels(torch.arange(len(self.weight), device=self.weight.device)) < 0) & (self.weight > 0)
        sums = self.by_class[removed]
        means = sums / self.weight[removed, None]
        self.second -= (means * sums).sum(0) if self.diagonal else means.T @ sums
        self.by_class, self.weight = classes.reduced(self.by_class, "sum"), classes.reduced(self.weight, "sum")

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


class ClassCounts(Memory):
    counts: Tensor

    def __init__(self) -> None:
        super().__init__(counts=torch.empty(0, dtype=torch.long))

    def reindex_classes(self, classes: ClassMap) -> None:
        self.counts = classes.reduced(widened(self.counts, classes.old_count), "sum")
