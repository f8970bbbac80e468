"""Orthogonal gradient descent (Farajtabar et al., 2020)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from cllight.autograd.gradient import Gradient
from cllight.autograd.layers import Layer
from cllight.callbacks.base import MethodView, Updates
from cllight.data.examples import Batch
from cllight.errors import require, require_positive
from cllight.memory.output_gradients import OutputGradients
from cllight.methods.base import Method
from cllight.methods.projection.parts import LayerProjection
from cllight.ntk.jacobian import Block, jacobian_blocks


class WholeProjection(LayerProjection):
    """One projection of all the layers' gradients together."""

    def __init__(self, memory: OutputGradients) -> None:
        super().__init__()
        self.memory = memory

    def prepare_phase(self, method: MethodView, updates: Updates) -> None:
        super().prepare_phase(method, updates)
        whole = len(self.trained_layers) in (0, len(self.layers))
        require(whole, "OGD projects the whole network's gradient at once, so no layer can be frozen between tasks")

    def is_active(self) -> bool:
        return bool(len(self.memory) and self.trained_layers)

    def project(self, gradient: Gradient, layers: Sequence[Layer]) -> None:
        for layer, matrix in zip(layers, self.memory.project([*map(gradient.matrix, layers)]), strict=True):
            gradient.assign(layer.split(matrix), layer.parameters)


class OGD(Method):
    """Keep the whole-network gradient orthogonal to those of old examples' true-class logits.

    Args:
        examples: Gradients kept from each task.
        memory_megabytes: The most that the whole sequence's gradients may take. Fewer are kept if they would not fit.
    """

    static_step = True

    def __init__(self, examples: int = 200, memory_megabytes: float = 512, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(examples=examples, memory_megabytes=memory_megabytes)
        self.examples, self.memory_megabytes, self.memory = examples, memory_megabytes, OutputGradients()
        self.projection = WholeProjection(self.memory)

    def build(self) -> None:
        layers = self.memory.layers = self.model.shared_layers
        require(layers, "projection needs a linear or convolutional layer that the tasks share and train")
        self.memory.head = next((layer for layer in layers if layer.weight is self.net.head.weight), None)
        x, zero = self.stream.example[:1], torch.zeros(1, dtype=torch.long)
        one = Batch(x, zero, zero, x)
        size = sum(block.deltas.nbytes + block.inputs.nbytes for block in self._blocks(one)) * self.stream.planned_tasks
        self.kept = min(self.examples, int(self.memory_megabytes * 2**20 / size))
        require(self.kept, f"OGD needs --model.memory_megabytes {size / 2**20 + 1:.0f} for one gradient of each task")

    def _blocks(self, batch: Batch) -> list[Block]:
        true_class = F.one_hot(batch.y, len(self.stream.classes))[:, None].to(self.net.gain.dtype)
        with self.inference(self.cursor.task, "stored"):
            return list(jacobian_blocks(self.model, batch.x, self.model.shared_layers, cotangents=lambda _: true_class))

    def on_task_end(self) -> None:
        if self.kept < self.examples:
            self.notify(f"OGD keeps {self.kept} gradients a task, not {self.examples}, to stay within memory_megabytes")
        self.memory.add(self._blocks(self.task.train.sample_evenly(self.kept)[:]))

    def stored_examples(self) -> int:
        """An example's gradient holds its inputs to each linear layer, so it counts as that example."""
        return len(self.memory)

    def gains_from_factors(self) -> bool:
        return False
