"""Fill the memories that protected spaces are built from."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from torch import nn

from cllight.callbacks.base import TaskCallback
from cllight.callbacks.representations import Sampling
from cllight.memory.features import Selection, leading_basis
from cllight.spaces.gpcns import truncate
from cllight.spaces.trust_region import TrustRegion

if TYPE_CHECKING:
    from cllight.methods.base import Method
    from cllight.methods.projection.projected import Projected


class FeatureBases(TaskCallback):
    """Extend each layer's basis with the task's inputs (Appendix C.2 and C.3)."""

    def __init__(
        self, memories: nn.ModuleList, sampling: Sampling, selection: Selection, needs: Collection[str]
    ) -> None:
        self.memories, self.sampling, self.selection, self.needs = memories, sampling, selection, needs

    def on_task_end(self, method: "Method") -> None:
        threshold = self.sampling.threshold_for(method.cursor.task)
        with method.inference(method.cursor.task):
            matrices = self.sampling.matrices(method, method.task.train.sample(self.sampling.examples)[:].x)
        for (_, memory), rows in zip(method.each_layer(self.memories), matrices, strict=True):
            if "features" in self.needs:
                memory.features.extend(rows, threshold, self.selection)
            if "own_bases" in self.needs:
                memory.own_bases.add(leading_basis(rows, threshold).T)


class GradientBases(TaskCallback):
    """GPCNS: stack one last projected gradient of the task, and find the stack's leading directions V_t."""

    def __init__(self, memories: nn.ModuleList, sampling: Sampling, examples: int, owner: "Projected") -> None:
        self.memories, self.sampling, self.examples, self.owner = memories, sampling, examples, owner

    def on_task_end(self, method: "Method") -> None:
        threshold = self.sampling.threshold_for(method.cursor.task)
        with method.net.mode("batch", dropout=True):
            gradient = method.task_gradient(method.task.train.sample(self.examples)[:])
        self.owner.project(gradient)
        for layer, memory in method.each_layer(self.memories):
            memory.gradients.add(gradient.row_equivalent(layer))
            memory.gradient_basis = truncate(memory.gradients.rows, threshold)[1].to(layer.weight.dtype)
            memory.gradient_bases.add(memory.gradient_basis.T)
            memory.threshold.fill_(threshold)


class TrustRegions(TaskCallback):
    """TRGP: before a task, let each layer choose the old tasks whose bases hold most of the new gradient."""

    def __init__(self, memories: nn.ModuleList, scalings: nn.ModuleList, region: TrustRegion) -> None:
        self.memories, self.scalings, self.region = memories, scalings, region

    def on_task_start(self, method: "Method") -> None:
        task = method.cursor.task
        if task == 0:
            return
        with method.net.mode("batch"):
            gradient = method.task_gradient(method.task.train.sample(self.region.examples)[:])
        for position, (layer, memory, scalings) in enumerate(method.each_layer(self.memories, self.scalings)):
            if self.region.layers is None or position in self.region.layers:
                for old in self.region.select(gradient.row_equivalent(layer), memory.features):
                    scalings.open(task, old, memory.features)
