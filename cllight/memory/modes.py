"""The vulnerable directions of each task's probe outputs."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cllight.memory.base import Memory, TensorList, appended, widened
from cllight.memory.classes import ClassMap
from cllight.ntk.kernels import Eigenmodes, KroneckerModes


class Modes(Memory):
    """Tasks whose modes are held whole come first, then those held in factors.

    Whole modes come from the whole network's kernel, or from a checkpoint of format 1.
    """

    vectors: Tensor  # probes × outputs × k, each task's divided by √k and padded with zeros to the largest k
    membership: Tensor  # tasks × probes

    def __init__(self) -> None:
        super().__init__(vectors=torch.empty(0, 0, 0), membership=torch.empty(0, 0))
        self.spectra, self.factors, self.chosen = TensorList(), TensorList(), TensorList()

    def add(self, modes: Eigenmodes | KroneckerModes) -> None:
        self.spectra.append(modes.spectrum)
        if isinstance(modes, KroneckerModes):
            self.factors.append(modes.factor)
            self.chosen.append(modes.chosen)
            return
        widest, scaled = max(self.vectors.shape[2], modes.k), modes.vectors / modes.k**0.5
        self.vectors = appended(*(F.pad(vectors, (0, widest - vectors.shape[2])) for vectors in (self.vectors, scaled)))
        self.membership = torch.block_diag(self.membership, scaled.new_ones(1, len(scaled)))

    def reindex_classes(self, classes: ClassMap) -> None:
        """Modes that ignored new outputs would let new classes take over. They are found again."""
        self.vectors, self.membership = self.vectors.new_empty(0, 0, 0), self.membership.new_empty(0, 0)
        for tensors in (self.spectra, self.factors, self.chosen):
            tensors.replace([])

    def energy(self) -> Callable[[Tensor], Tensor]:
        """The function from a drift of probes × outputs to Σ over tasks of (1/k) Σⱼ (uⱼᵀ drift)²."""
        if not len(self.factors):
            return self._whole_energy
        first, sizes = len(self.vectors), [len(factor) for factor in self.factors]
        places = torch.arange(first, first + sum(sizes), device=self.vectors.device)
        rows, factors = _stacked(places.split(sizes)), _stacked(list(self.factors)).mT
        weights = _stacked([(chosen > 0).to(factors.dtype) / chosen.max() for chosen in self.chosen])

        def total(drift: Tensor) -> Tensor:
            factored = ((factors @ drift[rows]).square() * weights).sum()
            return factored + self._whole_energy(drift[:first]) if first else factored

        return total

    def _whole_energy(self, drift: Tensor) -> Tensor:
        return (self.membership @ (drift[:, None] @ self.vectors)[:, 0]).square().sum()


def _stacked(tensors: Sequence[Tensor]) -> Tensor:
    """Padded with zeros to one shape."""
    for dim in range(tensors[0].ndim):
        size = max(tensor.shape[dim] for tensor in tensors)
        tensors = [widened(tensor, size, dim) for tensor in tensors]
    return torch.stack(list(tensors))
