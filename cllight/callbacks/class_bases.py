"""CGP's boundary: one update of each layer's groups for each class."""

import torch
from torch import Tensor

from cllight.callbacks.base import MethodView, TaskCallback
from cllight.callbacks.representations import Sampling, layer_calls
from cllight.linalg import compress
from cllight.memory.base import PerLayer
from cllight.memory.class_groups import ClassGroups


class ClassBases(TaskCallback):
    def __init__(self, groups: PerLayer[ClassGroups], sampling: Sampling, similarity: float) -> None:
        self.groups, self.sampling, self.similarity = groups, sampling, similarity

    def on_task_end(self, method: MethodView) -> None:
        model, task, train = method.model, method.task.index, method.task.train
        threshold = self.sampling.threshold_for(task)
        earlier: list[list[Tensor]] = [[] for _ in self.groups]
        with model.inference(task):
            correct = torch.cat([logits.argmax(1) == batch.y for batch, logits in model.predictions(train)])
        for label in train.labels.unique():
            own = train.labels == label
            # A class that the network never gets right is still protected.
            chosen = own & correct if (own & correct).any() else own
            x = train.subset(chosen.nonzero()[: self.sampling.examples, 0])[:].x
            # One class's own batch statistics would hide what sets it apart.
            with model.inference(task, "stored"):
                calls = layer_calls(model, x, model.shared_layers)
            for position, ((layer, seen), groups) in enumerate(zip(calls, self.groups, strict=True)):
                rows = self.sampling.rows(position, layer, seen, len(x))
                rows = compress(rows) if len(rows) > layer.width else rows.double()
                inputs = seen[0].x
                prototype = inputs.mean(0) if len(inputs) == len(x) else layer.rows(seen[0]).mean(0)
                groups.add_class(rows, prototype, threshold, self.similarity, earlier[position] if task == 0 else None)
                earlier[position].append(rows)
