"""GPCNS: protect the common span of past tasks' final gradients, alone or joined with their features."""

from typing import Literal

import torch
from torch import Tensor

from cllight.errors import require, require_non_negative
from cllight.linalg import principal_directions, saturate
from cllight.memory.features import LayerMemory
from cllight.spaces.feature_spaces import Need, ScaledBasis, Space

TIE = 1e-4
NEEDS: dict[str, tuple[Need, ...]] = {"none": (), "own": ("own_bases",), "shared": ("features",)}


def truncate(rows: Tensor, threshold: float, squared: bool = False) -> tuple[Tensor, Tensor]:
    """The singular values and directions whose running sum stays within ``threshold`` of the total; at least one."""
    energy, directions = principal_directions(rows)
    weights = energy if squared else energy.sqrt()
    kept = max(1, int((weights.cumsum(0) <= threshold * weights.sum()).sum()))
    # Stacked bases have many equal singular values, and rounding would decide which of those a cut kept.
    kept = int((energy >= (1 - TIE) * energy[:kept][-1:].sum()).sum())
    return energy[:kept].sqrt(), directions[:, :kept]


class GPCNS(Space):
    """The leading singular vectors of Z, with scales f_α of their singular values.

    Args:
        features: ``none``: Z = [V_1 … V_t]. ``own``: Z = [V_t, each task's own feature basis], for GPM and SGP.
            ``shared``: Z = [V_t, M], for TRGP.
        alpha: Larger values push the scales towards 1; ``.inf`` protects in full.
    """

    def __init__(self, features: Literal["none", "own", "shared"] = "none", alpha: float = 5.0) -> None:
        require_non_negative(alpha=alpha)
        require(features in NEEDS, f"features must be one of {', '.join(NEEDS)}")
        self.features, self.alpha = features, alpha
        self.needs = ("gradients", *NEEDS[features])

    def __call__(self, memory: LayerMemory, tasks_done: int) -> ScaledBasis:
        latest = memory.gradient_basis
        if self.features == "none" and tasks_done == 1:
            return ScaledBasis(latest, None)
        stacks = {
            "none": [memory.gradient_bases.rows],
            "own": [latest.T, memory.own_bases.rows],
            "shared": [latest.T, memory.features.basis.T],
        }
        squared = self.features == "shared" and tasks_done > 1
        values, basis = truncate(torch.cat(stacks[self.features]), float(memory.threshold), squared)
        scales = None if tasks_done == 1 else saturate(values, self.alpha).to(latest.dtype)
        return ScaledBasis(basis.to(latest.dtype), scales)
