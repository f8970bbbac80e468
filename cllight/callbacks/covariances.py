"""Adam-NSCL's boundary: the uncentred covariance of each layer's batch-mean inputs."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from cllight.callbacks.base import TaskCallback
from cllight.callbacks.representations import layer_calls
from cllight.linalg import compress

if TYPE_CHECKING:
    from cllight.methods.base import Method


class InputCovariances(TaskCallback):
    def __init__(self, spans: nn.ModuleList) -> None:
        self.spans = spans

    def on_task_end(self, method: "Method") -> None:
        pending: list[list[Tensor]] = [[] for _ in self.spans]
        with method.inference(method.cursor.task):
            for batch in method.task.train.batches(method.stream.batch_size):
                for parts, (layer, calls) in zip(pending, layer_calls(method, batch.x), strict=True):
                    parts += [layer.rows(call._replace(x=call.x.mean(0, keepdim=True))).double() for call in calls]
                    if sum(map(len, parts)) > 32 * layer.width + 4096:
                        parts[:] = [compress(torch.cat(parts))]
        for parts, (_, span) in zip(pending, method.each_layer(self.spans), strict=True):
            span.add(torch.cat(parts))
