"""OGD's memory: whole-network gradients of past outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cllight.autograd.layers import Layer
from cllight.linalg import eigh_descending
from cllight.memory.base import Memory, TensorList, widened
from cllight.ntk.jacobian import Block


class OutputGradients(Memory):
    """The rows of J, in factors where a layer allows it, and W such that the rows of WJ are an orthonormal basis.

    The basis itself would take as much room as one copy of the network for each example.
    """

    whitening: Tensor

    def __init__(self) -> None:
        super().__init__(whitening=torch.empty(0, 0))
        self.deltas, self.inputs = TensorList(), TensorList()  # task by task, and within a task layer by layer

    def __len__(self) -> int:
        return self.whitening.shape[1]

    def blocks(self, layers: Sequence[Layer]) -> list[list[Block]]:
        """For each layer, its block from each task."""
        pairs = list(zip(self.deltas, self.inputs, strict=True))
        return [[Block(layer, *pair) for pair in pairs[index :: len(layers)]] for index, layer in enumerate(layers)]

    def fit_to(self, layers: Sequence[Layer]) -> None:
        """Old logits do not depend on rows that the head has gained since."""
        for index, (deltas, inputs) in enumerate(zip(self.deltas, self.inputs, strict=True)):
            layer = layers[index % len(layers)]
            self.deltas[index] = widened(deltas, len(layer.weight) * layer.width // inputs.shape[1], dim=2)

    def add(self, layers: Sequence[Layer], blocks: Sequence[Block]) -> None:
        """Add one gradient an example, scaled to unit length so that the cut-off below is fair to each."""
        lengths = (
            torch.stack([(b.deltas.square().sum((1, 2)) * b.inputs.square().sum(1)) for b in blocks]).sum(0).sqrt()
        )
        by_layer = {block.owner: block for block in blocks}
        for layer in layers:
            self.deltas.append(by_layer[layer].deltas.div_(lengths.clamp_min(1e-20)[:, None, None]))
            self.inputs.append(by_layer[layer].inputs)
        columns = torch.stack(
            [torch.cat([old.kernel(tasks[-1])[:, 0, :, 0] for old in tasks]) for tasks in self.blocks(layers)]
        ).sum(0)
        self._buffers.pop("kernel", None)  # checkpoint format 1 also held JJᵀ
        self._extend_whitening(columns[: len(self)], columns[len(self) :])

    def _extend_whitening(self, across: Tensor, among: Tensor) -> None:
        """Block Gram-Schmidt, from the new gradients' products with the old ones and with each other."""
        inside = (self.whitening @ across).double()
        values, vectors = eigh_descending(among.double() - inside.T @ inside)
        rows = torch.cat([-(inside @ vectors).T.to(across.dtype) @ self.whitening, vectors.T.to(across.dtype)], dim=1)
        # A combination of gradients that nearly cancels is only rounding error.
        noise = torch.finfo(across.dtype).eps * (len(self) + len(among))
        kept = values > noise * rows.square().sum(1)
        rows = rows[kept] / values[kept, None].sqrt().to(rows.dtype)
        self.whitening = torch.cat([widened(self.whitening, rows.shape[1], dim=1), rows])

    def project(self, layers: Sequence[Layer], matrices: Sequence[Tensor]) -> list[Tensor]:
        """The part of a whole-network direction, given as one matrix a layer, that is orthogonal to every row of J."""
        blocks = self.blocks(layers)
        pairs = list(zip(matrices, blocks, strict=True))
        along = torch.stack([torch.cat([block.push(matrix) for block in tasks]) for matrix, tasks in pairs]).sum(0)
        coefficients = (self.whitening.T @ (self.whitening @ along)).split([len(block.inputs) for block in blocks[0]])
        results = []
        for matrix, tasks in pairs:
            matrix = matrix.clone()
            for block, part in zip(tasks, coefficients, strict=True):
                matrix -= block.pull(part)
            results.append(matrix)
        return results
