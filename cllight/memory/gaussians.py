"""The mean and covariance of each class's features."""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from cllight.linalg import gram
from cllight.memory.base import Memory
from cllight.memory.classes import ClassMap


class Gaussian(NamedTuple):
    """Of some examples, in float64. ``scatter`` is Σ(x − mean)(x − mean)ᵀ."""

    size: int
    mean: Tensor
    scatter: Tensor

    @staticmethod
    def of(features: Tensor) -> "Gaussian":
        mean = features.double().mean(0)
        return Gaussian(len(features), mean, gram(features - mean))

    def joined(self, other: "Gaussian", sign: int = 1) -> "Gaussian":
        """With the examples of ``other``, or with a ``sign`` of −1 without them."""
        size = self.size + sign * other.size
        if not size:
            return Gaussian(0, torch.zeros_like(self.mean), torch.zeros_like(self.scatter))
        gap, share = other.mean - self.mean, sign * other.size / size
        scatter = self.scatter.add(other.scatter, alpha=sign).addr_(gap, gap, alpha=self.size * share)
        return Gaussian(size, self.mean + share * gap, scatter if size > 1 else scatter.zero_())

    @property
    def covariance(self) -> Tensor:
        """Unbiased, and zero for a single example."""
        return self.scatter / max(self.size - 1, 1)


class ClassGaussians(Memory):
    """Classes may come again, lose examples and merge. The scatters are large, so they have the network's precision."""

    counts: Tensor
    means: Tensor
    scatters: Tensor

    def __init__(self, classes: int, features: int) -> None:
        super().__init__(
            counts=torch.zeros(classes, dtype=torch.long),
            means=torch.zeros(classes, features, dtype=torch.float64),
            scatters=torch.zeros(classes, features, features),
        )

    def __getitem__(self, label: int) -> Gaussian:
        return Gaussian(int(self.counts[label]), self.means[label].double(), self.scatters[label].double())

    def __setitem__(self, label: int, gaussian: Gaussian) -> None:
        self.counts[label], self.means[label], self.scatters[label] = gaussian

    def add(self, features: Tensor, labels: Tensor, sign: int = 1) -> None:
        for label in labels.unique().tolist():
            self[label] = self[label].joined(Gaussian.of(features[labels == label]), sign)

    def root(self, label: int, added_variance: float) -> Tensor:
        """Upper triangular U, with UᵀU the covariance + ``added_variance`` · I, or more if rounding needs it."""
        covariance = self[label].covariance
        covariance.diagonal().add_(max(added_variance, self.rounding * float(covariance.norm())))
        return torch.linalg.cholesky(covariance, upper=True)

    @property
    def rounding(self) -> float:
        """The relative error of a stored scatter."""
        return torch.finfo(self.scatters.dtype).eps

    def reindex_classes(self, classes: ClassMap) -> None:
        changed = ClassGaussians(len(classes.sources), self.means.shape[1]).to(self.means.device)
        changed.scatters = changed.scatters.to(self.scatters.dtype)
        for label, sources in enumerate(classes.sources):
            if sources:
                changed[label] = reduce(Gaussian.joined, (self[source] for source in sources))
        self.counts, self.means, self.scatters = changed.counts, changed.means, changed.scatters
