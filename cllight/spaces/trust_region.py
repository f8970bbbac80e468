"""TRGP's trust region: each task learns to rescale the frozen weights inside the subspaces of related old tasks."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from cllight.autograd.calls import Call
from cllight.autograd.layers import Layer, by_weight
from cllight.errors import require, require_positive
from cllight.memory.base import Memory, TensorList
from cllight.memory.features import FeatureMemory

Region = tuple[Tensor, Tensor]  # an old task's basis B, and Q − I


class TrustRegion:
    """W_eff = W + Σⱼ W Bⱼ (Qⱼ − I) Bⱼᵀ over the selected old tasks j.

    Args:
        examples: Images behind the gradient that selects old tasks.
        overlap: An old task is a candidate if ‖GB‖/‖G‖ exceeds this.
        regions: The most old tasks a layer selects.
        layers: Positions of the layers that are rescaled, in order of use. By default all.
    """

    def __init__(
        self, examples: int = 125, overlap: float = 0.5, regions: int = 2, layers: Sequence[int] | None = None
    ) -> None:
        require_positive(examples=examples, regions=regions)
        require(0 <= overlap <= 1, f"overlap must be from 0 to 1, not {overlap}")
        self.examples, self.overlap, self.regions, self.layers = examples, overlap, regions, layers

    def select(self, gradient_rows: Tensor, features: FeatureMemory) -> list[int]:
        energy = (gradient_rows @ features.basis).square().sum(0)
        overlaps = torch.stack([energy[members].sum() for members in features.members]).sqrt() / gradient_rows.norm()
        values, tasks = overlaps.topk(min(self.regions, len(overlaps)))
        return tasks[values > self.overlap].tolist()


class Scalings(Memory):
    """One layer's matrices Q − I. Entry i was learnt by task ``pairs[i, 0]`` in the basis of task ``pairs[i, 1]``."""

    pairs: Tensor

    def __init__(self) -> None:
        super().__init__(pairs=torch.empty(0, 2, dtype=torch.long))
        self.changes = TensorList()

    def open(self, task: int, old: int, features: FeatureMemory) -> None:
        self.pairs = torch.cat([self.pairs, self.pairs.new_tensor([[task, old]])])
        self.changes.append(features.basis.new_zeros(2 * [len(features.members[old])]))

    def regions(self, task: int, features: FeatureMemory) -> list[Region]:
        own = [(index, old) for index, (owner, old) in enumerate(self.pairs.tolist()) if owner == task]
        return [(features.task_basis(old), self.changes[index]) for index, old in own]


class Rescaler:
    """A call handler that runs each layer with its W_eff."""

    def __init__(self, regions: Mapping[Layer, Sequence[Region]]) -> None:
        self.regions = {layer: own for layer, own in regions.items() if own}
        self.layers = by_weight(self.regions)

    def __call__(self, call: Call) -> Tensor:
        layer = self.layers.get(call.weight)
        if layer is None:
            return call.run()
        with torch.autocast(call.x.device.type, enabled=False):
            on_inputs = call.geometry is None and call.narrow
            call = self._on_inputs(layer, call) if on_inputs else self._on_weights(layer, call)
        return call.run()

    def _on_inputs(self, layer: Layer, call: Call) -> Call:
        """W_eff x = W(x + Σ B(Q − I)Bᵀx), which needs no W_eff."""
        rows = moved = layer.rows(call)
        for basis, change in self.regions[layer]:
            moved = torch.addmm(moved, rows @ basis @ change.T, basis.T)
        moved = moved.view(*call.x.shape[:-1], -1)
        if layer.bias is None:
            return call._replace(x=moved)
        return call._replace(x=moved[..., :-1], bias_input=moved[..., -1:])

    def _on_weights(self, layer: Layer, call: Call) -> Call:
        weight, *bias = self.effective_weights(layer)
        return call._replace(weight=weight, bias=bias[0] if bias else call.bias)

    def effective_weights(self, layer: Layer) -> list[Tensor]:
        matrix = effective = layer.matrix()
        for basis, change in self.regions[layer]:
            effective = torch.addmm(effective, matrix @ basis @ change, basis.T)
        return layer.split(effective)
