"""Adam-NSCL's boundary: the uncentred covariance of each layer's batch-mean inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cllight.autograd.layers import Layer
from cllight.callbacks.base import MethodView, TaskCallback
from cllight.callbacks.representations import layer_calls
from cllight.data.examples import Examples
from cllight.linalg import compress
from cllight.memory.base import PerLayer
from cllight.memory.features import RowSpan
from cllight.model import TaskModel


def mean_input_rows(model: TaskModel, examples: Examples, layers: Sequence[Layer]) -> list[Tensor]:
    """For each layer, rows R whose RᵀR is the sum over batches of its mean input's outer products."""
    pending: list[list[Tensor]] = [[] for _ in layers]
    for batch in examples.batches(model.settings.batch_size):
        for parts, (layer, calls) in zip(pending, layer_calls(model, batch.x, layers), strict=True):
            parts += [layer.rows(call._replace(x=call.x.mean(0, keepdim=True))).double() for call in calls]
            if sum(map(len, parts)) > 32 * layer.width + 4096:
                parts[:] = [compress(torch.cat(parts))]
    return [torch.cat(parts) for parts in pending]


class InputCovariances(TaskCallback):
    def __init__(self, spans: PerLayer[RowSpan], layers: Sequence[Layer]) -> None:
        self.spans, self.layers = spans, layers

    def on_task_end(self, method: MethodView) -> None:
        with method.model.inference(method.task.index):
            by_layer = mean_input_rows(method.model, method.task.train, self.layers)
        for span, rows in zip(self.spans, by_layer, strict=True):
            span.add(rows)
