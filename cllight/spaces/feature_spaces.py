"""Spaces on the feature basis M. They differ only in how strongly they protect each column."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from cllight.errors import require_non_negative
from cllight.linalg import saturate
from cllight.memory.features import LayerMemory

Need = Literal["features", "sensitivity", "gradients", "own_bases"]


class ScaledBasis(NamedTuple):
    basis: Tensor  # d×r, orthonormal
    scales: Tensor | None  # in [0, 1]; None for all ones

    def scaled(self) -> Tensor:
        return self.basis if self.scales is None else self.basis * self.scales


class Space:
    """A rule that turns a layer's memory into a scaled basis. It keeps no state of its own."""

    needs: tuple[Need, ...] = ("features",)  # the parts of the memory that have to be filled

    def __call__(self, memory: LayerMemory, tasks_done: int) -> ScaledBasis:
        raise NotImplementedError


class GPM(Space):
    """Every column of M, in full."""

    def __call__(self, memory: LayerMemory, tasks_done: int) -> ScaledBasis:
        return ScaledBasis(memory.features.basis, None)


class SGP(Space):
    """Importances λ = min(1, Σ over tasks of f_α(‖mᵢᵀR‖)).

    Args:
        alpha: Larger values push the importances towards 1.
    """

    def __init__(self, alpha: float = 10.0) -> None:
        require_non_negative(alpha=alpha)
        self.alpha = alpha

    def __call__(self, memory: LayerMemory, tasks_done: int) -> ScaledBasis:
        basis = memory.features.basis
        importance = torch.zeros_like(basis[0])
        for strengths in memory.features.strengths:
            importance[: len(strengths)] += saturate(strengths, self.alpha)
        return ScaledBasis(basis, importance.clamp_max(1))


class LossSensitive(Space):
    """Scales f_α(w), where w is the old tasks' curvature along each column (the projection paper's Eq. 6 to 8).

    Args:
        alpha: Larger values push the scales towards 1; ``.inf`` gives the unscaled basis.
    """

    needs = ("features", "sensitivity")

    def __init__(self, alpha: float = 10.0) -> None:
        require_non_negative(alpha=alpha)
        self.alpha = alpha

    def __call__(self, memory: LayerMemory, tasks_done: int) -> ScaledBasis:
        return ScaledBasis(memory.features.basis, saturate(memory.features.sensitivity, self.alpha))
