"""Fill the memories that protected spaces are built from."""

from collections.abc import Callable, Collection, Sequence

from cllight.autograd.gradient import Gradient
from cllight.autograd.layers import Layer
from cllight.callbacks.base import MethodView, TaskCallback
from cllight.callbacks.representations import Sampling
from cllight.memory.base import PerLayer
from cllight.memory.features import LayerMemory, Selection, leading_basis
from cllight.spaces.gpcns import truncate
from cllight.spaces.trust_region import Scalings, TrustRegion


class FeatureBases(TaskCallback):
    """Extend each layer's basis with the task's inputs (Appendix C.2 and C.3 of the projection paper)."""

    def __init__(
        self, memories: PerLayer[LayerMemory], sampling: Sampling, selection: Selection, needs: Collection[str]
    ) -> None:
        self.memories, self.sampling, self.selection, self.needs = memories, sampling, selection, needs

    def on_task_end(self, method: MethodView) -> None:
        threshold = self.sampling.threshold_for(method.task.index)
        with method.model.inference(method.task.index):
            matrices = self.sampling.matrices(method.model, method.task.train.sample(self.sampling.examples)[:].x)
        for memory, rows in zip(self.memories, matrices, strict=True):
            if "features" in self.needs:
                memory.features.extend(rows, threshold, self.selection)
            if "own_bases" in self.needs:
                memory.own_bases.add(leading_basis(rows, threshold).T)


class GradientBases(TaskCallback):
    """GPCNS: stack one last projected gradient of the task, and find the stack's leading directions V_t."""

    def __init__(
        self,
        memories: PerLayer[LayerMemory],
        sampling: Sampling,
        examples: int,
        project: Callable[[Gradient, Sequence[Layer]], None],
    ) -> None:
        self.memories, self.sampling, self.examples, self.project = memories, sampling, examples, project

    def on_task_end(self, method: MethodView) -> None:
        threshold = self.sampling.threshold_for(method.task.index)
        with method.model.net.mode("batch", dropout=True):
            gradient = method.model.gradient(method.task.train.sample(self.examples)[:])
        self.project(gradient, method.model.shared_layers)
        for layer, memory in zip(method.model.shared_layers, self.memories, strict=True):
            memory.gradients.add(gradient.row_equivalent(layer))
            memory.gradient_basis = truncate(memory.gradients.rows, threshold)[1].to(layer.weight.dtype)
            memory.gradient_bases.add(memory.gradient_basis.T)
            memory.threshold.fill_(threshold)


class TrustRegions(TaskCallback):
    """TRGP: before a task, let each layer choose the old tasks whose bases hold most of the new gradient."""

    def __init__(self, memories: PerLayer[LayerMemory], scalings: PerLayer[Scalings], region: TrustRegion) -> None:
        self.memories, self.scalings, self.region = memories, scalings, region

    def on_task_start(self, method: MethodView) -> None:
        task = method.task.index
        if task == 0:
            return
        with method.model.net.mode("batch"):
            gradient = method.model.gradient(method.task.train.sample(self.region.examples)[:])
        by_layer = zip(method.model.shared_layers, self.memories, self.scalings, strict=True)
        for position, (layer, memory, scalings) in enumerate(by_layer):
            if self.region.layers is None or position in self.region.layers:
                for old in self.region.select(gradient.row_equivalent(layer), memory.features):
                    scalings.open(task, old, memory.features)
