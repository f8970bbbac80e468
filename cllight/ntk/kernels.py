"""Explicit kernels on a few probes, and their leading eigenmodes: the vulnerable subspace of a task's outputs."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from cllight.linalg import count_to_reach, eigh_descending
from cllight.ntk.jacobian import Block

Rank = int | Literal["auto"]


class Eigenmodes(NamedTuple):
    vectors: Tensor  # examples × outputs × k, orthonormal over the first two dimensions
    spectrum: Tensor  # every eigenvalue of K, largest first

    @property
    def k(self) -> int:
        return self.vectors.shape[2]

    def whole(self) -> "Eigenmodes":
        return self


class KroneckerModes(NamedTuple):
    """Modes of G ⊗ I. Each is one eigenvector of G on one output, so written out they would be nearly all zeros."""

    factor: Tensor  # examples × r: the leading eigenvectors of G
    chosen: Tensor  # r × outputs: each pair's place among the modes, from 1, or 0 if it is not one
    spectrum: Tensor

    @property
    def k(self) -> int:
        return int(self.chosen.max())

    def whole(self) -> Eigenmodes:
        ranks, outputs = self.chosen.nonzero().T
        vectors = self.factor.new_zeros(len(self.factor), self.chosen.shape[1], self.k)
        vectors[:, outputs, self.chosen[ranks, outputs] - 1] = self.factor[:, ranks]
        return Eigenmodes(vectors, self.spectrum)


def head_gram(features: Tensor, bias: bool) -> Tensor:
    """G, where the kernel of a linear head is K = G ⊗ I."""
    features = features.double()
    return features @ features.T + bias


def automatic_rank(gram: Tensor, outputs: int, energy: float) -> int:
    """The paper's rule k = C·k_G, with k_G the fewest eigenvalues of G that hold ``energy`` of its trace."""
    return outputs * max(1, count_to_reach(eigh_descending(gram)[0], energy * gram.trace()))


def kronecker_eigenmodes(gram: Tensor, output_order: Sequence[int], width: int, k: int) -> KroneckerModes:
    """The top k modes of G ⊗ I on some of ``width`` outputs. Each eigenvalue of G is a tie, settled by their order."""
    values, vectors = eigh_descending(gram)
    outputs = len(output_order)
    modes = torch.arange(k, device=gram.device)
    chosen = modes.new_zeros(-(-k // outputs), width)
    chosen[modes // outputs, modes.new_tensor(output_order)[modes % outputs]] = modes + 1
    return KroneckerModes(vectors[:, : len(chosen)].clone(), chosen, values.repeat_interleave(outputs))


def kernel_matrix(first: Iterable[Block], second: Iterable[Block]) -> Tensor:
    """K between two sets of examples, n×C×n′×C in float64."""
    return torch.as_tensor(sum(one.kernel(two).double() for one, two in zip(first, second, strict=True)))


def network_eigenmodes(blocks: Iterable[Block], k: int) -> Eigenmodes:
    """The top k modes of the kernel of all the parameters in ``blocks``."""
    kernel = torch.as_tensor(sum(block.kernel(block).double() for block in blocks))
    values, vectors = eigh_descending(kernel.flatten(2).flatten(0, 1))
    return Eigenmodes(vectors[:, :k].unflatten(0, kernel.shape[:2]), values)
