"""Diagonal Fisher information from per-example gradients."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.autograd.layers import Layer
from cllight.callbacks.base import TaskCallback
from cllight.data.examples import Batch
from cllight.memory.anchor import Anchor
from cllight.ntk.jacobian import jacobian_parts

if TYPE_CHECKING:
    from cllight.methods.base import Method


def loss_cotangents(method: "Method", batch: Batch, logits: Tensor) -> Tensor:
    """Each example's gradient of its own loss with respect to its logits."""
    with torch.enable_grad():
        loss = method.task_loss(method.restrict(logits.requires_grad_(), batch.task), batch.y) * len(logits)
    return torch.autograd.grad(loss, logits)[0][:, None]


def mean_squares(
    method: "Method",
    examples: int | None,
    layers: Sequence[Layer],
    others: Sequence[Tensor] = (),
    by_column: bool = False,
) -> dict[Layer | Tensor, Tensor]:
    """The empirical Fisher of the current task; ``by_column``, summed over each layer's rows."""
    sample = method.task.train.sample(examples)
    # The activations of maps and tokens are large, and the gradients of ``others`` are held whole.
    chunk = 512 if all(layer.weight.ndim == 2 for layer in layers) and not others else 32
    totals: dict[Layer | Tensor, Tensor] = {}
    with method.inference(method.cursor.task, "stored"):
        for batch in sample.batches(chunk):
            for part in jacobian_parts(method, batch.x, layers, others, partial(loss_cotangents, method, batch)):
                value = part.column_squares() if by_column else part.squares()
                totals[part.owner] = totals[part.owner].add_(value) if part.owner in totals else value
    return {owner: total.div_(len(sample)) for owner, total in totals.items()}


class FisherMatrices(TaskCallback):
    """EWC: anchor every weight in proportion to its Fisher information."""

    def __init__(self, anchor: Anchor, examples: int | None) -> None:
        self.anchor, self.examples = anchor, examples

    def on_task_end(self, method: "Method") -> None:
        fisher: dict[Tensor, Tensor] = {}
        for owner, values in mean_squares(method, self.examples, method.layers, method.other_parameters).items():
            fisher |= (
                zip(owner.parameters, owner.split(values), strict=True) if isinstance(owner, Layer) else {owner: values}
            )
        self.anchor.add([fisher[parameter] for parameter in method.weights], method.weights)


class LossSensitiveScales(TaskCallback):
    """LSS: weigh each basis vector by the task's curvature along it (Eq. 6). Runs after ``FeatureBases``."""

    def __init__(self, memories: nn.ModuleList, examples: int | None) -> None:
        self.memories, self.examples = memories, examples

    def on_task_end(self, method: "Method") -> None:
        fisher = mean_squares(method, self.examples, method.shared_layers, by_column=True)
        for layer, memory in method.each_layer(self.memories):
            memory.features.add_sensitivity(fisher[layer])


class PredictionFisher(TaskCallback):
    """Adam-NSCL: anchor what cannot be projected, by squared batch gradients against the predicted labels."""

    def __init__(self, anchor: Anchor) -> None:
        self.anchor = anchor

    def on_task_end(self, method: "Method") -> None:
        parameters = method.other_parameters
        if not parameters:
            return
        fisher = [torch.zeros_like(parameter) for parameter in parameters]
        batches = -(-len(method.task.train) // method.stream.batch_size)
        with method.inference(method.cursor.task):
            for batch in method.task.train.batches(method.stream.batch_size):
                with torch.enable_grad():
                    logits = method.logits(batch)
                    loss = F.cross_entropy(logits, logits.argmax(1))
                gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
                torch._foreach_addcmul_(fisher, gradients, gradients, value=len(batch.y) / batches)
        self.anchor.add(fisher, parameters)
