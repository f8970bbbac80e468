"""Dense linear algebra on matrices whose rows are samples."""

import torch
from torch import Tensor

# Directions found through a float64 Gram matrix are reliable down to this share of the largest energy.
NEGLIGIBLE_ENERGY = 1e-12


def times_transposed(rows: Tensor, matrix: Tensor) -> Tensor:
    """XAᵀ. With a few dozen rows, a CPU's threads share the work better when they divide A."""
    if rows.is_cpu and 32 <= len(rows) <= len(matrix) // 4:
        return (matrix @ rows.T).T.contiguous()
    return rows @ matrix.T


def eigh_descending(symmetric: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues (largest first, none negative) and eigenvectors of a positive semi-definite matrix."""
    values, vectors = torch.linalg.eigh(symmetric)
    return values.flip(0).clamp_min(0), vectors.flip(1)


def add_symmetric(total: Tensor, left: Tensor, right: Tensor) -> None:
    """total += leftᵀ·right where that is symmetric, by computing only one side of the diagonal."""
    block = max(128, -(-len(total) // 8))
    for start in range(0, len(total), block):
        stop = start + block
        strip = left[:, start:stop].T @ right[:, start:]
        total[start:stop, start:] += strip
        total[stop:, start:stop] += strip[:, block:].T


def gram(rows: Tensor) -> Tensor:
    """RᵀR in float64, a block of rows at a time so that R is never copied whole."""
    total = rows.new_zeros(rows.shape[1], rows.shape[1], dtype=torch.float64)
    for block in rows.split(4096):
        block = block.double()
        add_symmetric(total, block, block)
    return total


def principal_directions(rows: Tensor, outside: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Squared singular values and right singular vectors (d×k) of R − RMMᵀ, in float64, from the smaller Gram matrix.

    M is ``outside``, with orthonormal columns. Directions that are only rounding error are dropped.
    """
    count, width = rows.shape
    basis = rows.new_zeros(width, 0) if outside is None else outside
    # M is orthonormal only to its own precision, and that much of R leaks into the residual.
    noise = max(NEGLIGIBLE_ENERGY, 100 * torch.finfo(basis.dtype).eps ** 2)
    basis = basis.double()
    if count >= width:
        moments = gram(rows)
        total = moments.trace()
        moments -= basis @ (basis.T @ moments)
        energy, directions = eigh_descending(moments - (moments @ basis) @ basis.T)
    else:
        rows = rows.double()
        total = rows.square().sum()
        residual = rows - (rows @ basis) @ basis.T
        energy, left = eigh_descending(residual @ residual.T)
        directions = residual.T @ left / energy.sqrt()
    kept = min(int((energy > noise * total).sum()), width - basis.shape[1])
    return energy[:kept], directions[:, :kept]


def compress(rows: Tensor) -> Tensor:
    """The fewest rows F with FᵀF = RᵀR, in float64."""
    energy, directions = principal_directions(rows)
    return (directions * energy.sqrt()).T.contiguous()


def extend_basis(basis: Tensor, directions: Tensor) -> Tensor:
    """Append nearly orthonormal ``directions`` to ``basis``, re-orthogonalised so that error cannot build up."""
    old = basis.double()
    for _ in range(2):
        directions = directions - old @ (old.T @ directions)
    return torch.cat([basis, torch.linalg.qr(directions).Q.to(basis.dtype)], dim=1)


def count_to_reach(descending: Tensor, target: Tensor | float) -> int:
    """The fewest leading entries whose sum reaches ``target``; all of them if none does."""
    return int((descending.cumsum(0) - descending < target).sum())


def saturate(values: Tensor, alpha: float) -> Tensor:
    """f_α(σ) = (α+1)σ / (ασ + max σ), which maps onto [0, 1]. An infinite α gives all ones."""
    if alpha == float("inf") or not len(values):
        return torch.ones_like(values)
    return (alpha + 1) * values / (alpha * values + values.max()).clamp_min(torch.finfo(values.dtype).tiny)
