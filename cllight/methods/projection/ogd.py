"""Orthogonal gradient descent (Farajtabar et al., 2020)."""

from typing import Any

import torch
import torch.nn.functional as F

from cllight.autograd.gradient import Gradient
from cllight.data.examples import Batch
from cllight.errors import require, require_positive
from cllight.memory.output_gradients import OutputGradients
from cllight.methods.projection.projected import Projected
from cllight.ntk.jacobian import Block, jacobian_blocks


class OGD(Projected):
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

    def build(self) -> None:
        super().build()
        x, zero = self.stream.example[:1], torch.zeros(1, dtype=torch.long)
        one = Batch(x, zero, zero, x)
        size = sum(block.deltas.nbytes + block.inputs.nbytes for block in self._blocks(one)) * self.stream.planned_tasks
        self.kept = min(self.examples, int(self.memory_megabytes * 2**20 / size))
        require(self.kept, f"OGD needs --model.memory_megabytes {size / 2**20 + 1:.0f} for one gradient of each task")

    def _blocks(self, batch: Batch) -> list[Block]:
        true_class = F.one_hot(batch.y, len(self.stream.classes))[:, None].to(self.net.gain.dtype)
        with self.inference(self.cursor.task, "stored"):
            return list(jacobian_blocks(self, batch.x, self.shared_layers, cotangents=lambda _: true_class))

    def on_task_end(self) -> None:
        if self.kept < self.examples:
            self.notify(f"OGD keeps {self.kept} gradients a task, not {self.examples}, to stay within memory_megabytes")
        self.memory.add(self.shared_layers, self._blocks(self.task.train.sample_evenly(self.kept)[:]))

    def on_task_start(self) -> None:
        self.memory.fit_to(self.shared_layers)

    def stored_examples(self) -> int:
        """An example's gradient holds its inputs to each linear layer, so it counts as that example."""
        return len(self.memory)

    def gains_from_factors(self) -> bool:
        return False

    def is_projecting(self) -> bool:
        return len(self.memory) > 0

    def project(self, gradient: Gradient) -> None:
        matrices = self.memory.project(self.shared_layers, [gradient.matrix(layer) for layer in self.shared_layers])
        for layer, matrix in self.each_layer(matrices):
            gradient.assign(layer.split(matrix), layer.parameters)
