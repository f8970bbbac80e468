"""Adam-NSCL's approximate null space of a layer's inputs."""

import torch
from torch import Tensor

from cllight.linalg import principal_directions
from cllight.spaces.projector import Projector, scaled_projector

# The smallest eigenvalue of a singular covariance is rounding noise, so it is floored at this share of the largest.
SMALLEST_EIGENVALUE = 1e-9


def occupied_basis(rows: Tensor, factor: float) -> Tensor:
    """The eigenvectors of RᵀR whose eigenvalue exceeds ``factor`` times the smallest. U₀ is their complement."""
    energy, directions = principal_directions(rows)
    if len(energy):
        smallest = energy[-1] if len(energy) == rows.shape[1] else torch.zeros_like(energy[0])
        directions = directions[:, energy > factor * smallest.clamp_min(SMALLEST_EIGENVALUE * energy[0])]
    return directions.to(rows.dtype)


def null_space_projector(occupied: Tensor) -> Projector:
    """U₀U₀ᵀ/‖U₀U₀ᵀ‖ = U₀U₀ᵀ/√k."""
    project, size = scaled_projector(occupied), occupied.shape[0] - occupied.shape[1]
    return lambda rows: project(rows).mul_(size**-0.5)
