"""The vulnerable directions of each task's probe outputs."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cllight.memory.base import Memory, TensorList, appended


class Modes(Memory):
    vectors: Tensor  # probes × outputs × k, each task's divided by √k and padded with zeros to the largest k
    membership: Tensor  # tasks × probes

    def __init__(self) -> None:
        super().__init__(vectors=torch.empty(0, 0, 0), membership=torch.empty(0, 0))
        self.spectra = TensorList()

    def add(self, vectors: Tensor, spectrum: Tensor) -> None:
        widest = max(self.vectors.shape[2], vectors.shape[2])
        scaled = vectors / vectors.shape[2] ** 0.5
        self.vectors = appended(*(F.pad(each, (0, widest - each.shape[2])) for each in (self.vectors, scaled)))
        self.membership = torch.block_diag(self.membership, vectors.new_ones(1, len(vectors)))
        self.spectra.append(spectrum)

    def add_outputs(self, outputs: int, weights: Sequence[Tensor]) -> None:
        """Modes that ignored the new outputs would let new classes take over. They are found again."""
        self.vectors, self.membership = self.vectors.new_empty(0, 0, 0), self.membership.new_empty(0, 0)
        self.spectra.replace([])

    def energy(self, drift: Tensor) -> Tensor:
        """Σ over tasks of (1/k) Σⱼ (uⱼᵀ drift)², for a drift of probes × outputs."""
        return (self.membership @ (drift[:, None] @ self.vectors)[:, 0]).square().sum()
