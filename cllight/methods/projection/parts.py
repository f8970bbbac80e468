"""The projection that a method owns: which parameters still train, and where its projectors are applied."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from cllight.autograd.gradient import Gradient
from cllight.autograd.layers import Layer
from cllight.callbacks.base import MethodView, Part, Updates
from cllight.errors import require
from cllight.internals import copy_all_, subtract_all
from cllight.pictures import Curves, Points
from cllight.spaces.projector import Projector

NAMES_IN_NOTE = 4


class LayerProjection(Part):
    """Projects the gradient of each layer in ``projectors``, and the update too unless that is a sum of gradients.

    A bias is protected as one more column of its layer. Any other shared parameter is frozen after the first task.
    """

    def __init__(self) -> None:
        self.layers: list[Layer] = []  # by default those that the tasks share
        self.projectors: dict[Layer, Projector] = {}
        self.trained_layers: list[Layer] = []

    def build(self, method: MethodView) -> None:
        method.model.fix_weights("projection keeps a space for each layer")
        self.layers[:] = self.layers or method.model.shared_layers
        require(self.layers, "projection needs a linear or convolutional layer that the tasks share and train")

    def trained_among(self, method: MethodView, parameters: list[Tensor]) -> list[Tensor]:
        frozen = set(method.model.other_parameters if method.task.index else ())
        if names := [name for name, weight in method.model.named_weights.items() if weight in frozen]:
            more = f" and {len(names) - NAMES_IN_NOTE} more" if len(names) > NAMES_IN_NOTE else ""
            listed = ", ".join(names[:NAMES_IN_NOTE]) + more
            method.notify(f"frozen after the first task, because they cannot be projected: {listed}")
        return [parameter for parameter in parameters if parameter not in frozen]

    def prepare_phase(self, method: MethodView, updates: Updates) -> None:
        trained, self.updates_are_linear = set(updates.trained), updates.linear
        self.trained_layers = [layer for layer in self.layers if not trained.isdisjoint(layer.parameters)]
        for layer in self.trained_layers:
            whole = trained.issuperset(layer.parameters)
            require(whole, f"the weight and bias of {layer.name} are projected as one, so train both or neither")

    def is_active(self) -> bool:
        return bool(self.projectors and self.trained_layers)

    def project(self, gradient: Gradient, layers: Sequence[Layer]) -> None:
        for layer in layers:
            if layer in self.projectors:
                gradient.project(layer, self.projectors[layer])

    def constrain(self, method: MethodView, gradient: Gradient) -> None:
        # Under Adam too: its update of a raw gradient lies so nearly in the protected space that little would be left.
        if self.is_active():
            self.project_and_measure(method, gradient)

    @contextmanager
    def updating(self, method: MethodView) -> Iterator[None]:
        """Adam rescales each entry, which would turn a projected gradient back into the protected space."""
        if not self.projects_updates():
            yield
            return
        shared = [parameter for layer in self.trained_layers for parameter in layer.parameters]
        before = [parameter.clone() for parameter in shared]
        yield
        fall = Gradient(shared, dict(zip(shared, subtract_all(before, shared), strict=True)))
        self.project_update(method, fall)
        copy_all_(shared, before)
        fall.descend(1.0)

    def projects_updates(self) -> bool:
        return self.is_active() and not self.updates_are_linear

    def project_update(self, method: MethodView, update: Gradient) -> None:
        self.project(update, self.trained_layers)

    def project_and_measure(self, method: MethodView, gradient: Gradient) -> None:
        before = gradient.copy()
        self.project(gradient, self.trained_layers)
        if not method.last_step_of_epoch:
            return
        pairs = ((before, gradient), (before, before), (gradient, gradient))
        products = [[one.layer_dot(layer, two) for one, two in pairs] for layer in self.trained_layers]
        table = torch.stack([torch.stack(row) for row in products])
        both, old, new = torch.cat([table, table.sum(0, keepdim=True)]).clamp_min(0).T
        angles = (both / (old * new).sqrt()).nan_to_num(0).clamp_max(1).acos().rad2deg()
        names = [layer.name for layer in self.trained_layers] + ["all layers"]
        for name, angle, kept in zip(names, angles, (new / old).nan_to_num(1).sqrt(), strict=True):
            method.record(f"distortion_degrees/{name}", angle)
            method.record(f"distortion_length_kept/{name}", kept)

    def report_ranks(self, method: MethodView, ranks: Iterable[int], unscaled: Sequence[bool] = ()) -> None:
        """Record each layer's basis rank, and say which layers can no longer change."""
        found = method.measurements["rank"] = {layer.name: rank for layer, rank in zip(self.layers, ranks, strict=True)}
        for layer, wholly_protected in zip(self.layers, unscaled or [True] * len(self.layers), strict=True):
            if wholly_protected and found[layer.name] >= layer.width:
                method.notify(
                    f"layer {layer.name} has no room left: all {layer.width} of its input directions are protected"
                )

    def curves(self, method: MethodView) -> dict[str, Curves | Points]:
        by_task = [record["measurements"]["rank"] for record in method.history if "rank" in record["measurements"]]
        lines = {layer.name: [100 * ranks[layer.name] / layer.width for ranks in by_task] for layer in self.layers}
        return (
            {"ranks": Curves("Share of each layer's inputs in its basis (%)", "after task", lines)} if by_task else {}
        )
