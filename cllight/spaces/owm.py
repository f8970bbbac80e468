"""OWM's projector, by recursive least squares."""

import torch
from torch import Tensor


def absorb(projector: Tensor, rows: Tensor, alpha: Tensor) -> None:
    """P ← P − PXᵀ(αI + XPXᵀ)⁻¹XP in place, which equals one rank-one update for each row of X."""
    for block in rows.to(projector.dtype).split(256):
        pulled = block @ projector
        inner = pulled @ block.T
        inner.diagonal().add_(alpha)
        if len(block) == 1:
            half = pulled * inner.rsqrt()
        else:
            half = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(inner).L, pulled, upper=False)
        projector.addmm_(half.T, half, alpha=-1)
