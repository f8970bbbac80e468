"""Linear maps that remove protected directions from row vectors: a gradient's rows, or the inputs that make them."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from cllight.linalg import times_transposed

Projector = Callable[[Tensor], Tensor]


def scaled_projector(basis: Tensor, scales: Tensor | None = None) -> Projector:
    """X ↦ X(I − M diag(s) Mᵀ), by two thin products or one square one, whichever is less work."""
    width, rank = basis.shape
    if rank == width and scales is None:
        return torch.zeros_like
    scaled = (basis if scales is None else basis * scales).contiguous()
    if 2 * rank < width:
        transposed = basis.T.contiguous()
        return lambda rows: rows - times_transposed(times_transposed(rows, transposed), scaled)
    return dense_projector(_identity(basis) - basis @ scaled.T)


def dense_projector(transposed: Tensor) -> Projector:
    """X ↦ XP, given Pᵀ."""
    return lambda rows: times_transposed(rows.to(transposed.dtype), transposed).to(rows.dtype)


def soft_projector(moment: Tensor, strength: float) -> Tensor:
    """(I + strength · C/c̄)⁻¹, where C is the inputs' second moment and c̄ its mean eigenvalue."""
    shifted = _identity(moment) + strength * moment.double() / moment.diagonal().mean()
    return torch.linalg.inv(shifted).to(moment.dtype).contiguous()


def product_projector(bases: Iterable[Tensor]) -> Projector:
    """CGP's X ↦ X Π(I − BBᵀ). The bases need not be orthogonal to each other, so their order matters."""
    first, *others = bases
    if not others:
        return scaled_projector(first)
    product = _identity(first)
    for basis in (first, *others):
        product = scaled_projector(basis)(product)
    return dense_projector(product.T.contiguous())


def _identity(basis: Tensor) -> Tensor:
    return torch.eye(len(basis), dtype=basis.dtype, device=basis.device)
