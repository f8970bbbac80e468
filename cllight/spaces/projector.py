"""Linear maps that remove protected directions from row vectors: a gradient's rows, or the inputs that make them."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

Projector = Callable[[Tensor], Tensor]


def scaled_projector(basis: Tensor, scales: Tensor | None = None) -> Projector:
    """X ↦ X(I − M diag(s) Mᵀ), by two thin products or one square one, whichever is less work."""
    width, rank = basis.shape
    if rank == width and scales is None:
        return torch.zeros_like
    scaled = basis if scales is None else basis * scales
    if 2 * rank < width:
        return lambda rows: torch.addmm(rows, rows @ basis, scaled.T, alpha=-1)
    return dense_projector(_identity(basis) - basis @ scaled.T)


def dense_projector(matrix: Tensor) -> Projector:
    return lambda rows: (rows.to(matrix.dtype) @ matrix).to(rows.dtype)


def product_projector(bases: Iterable[Tensor]) -> Projector:
    """CGP's X ↦ X Π(I − BBᵀ). The bases need not be orthogonal to each other, so their order matters."""
    first, *others = bases
    if not others:
        return scaled_projector(first)
    product = _identity(first)
    for basis in (first, *others):
        product = scaled_projector(basis)(product)
    return dense_projector(product)


def _identity(basis: Tensor) -> Tensor:
    return torch.eye(len(basis), dtype=basis.dtype, device=basis.device)
