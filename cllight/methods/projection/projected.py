"""What every projection method shares: which parameters still train, and where the projection is applied."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from cllight.autograd.gradient import Gradient
from cllight.autograd.layers import Layer
from cllight.callbacks.representations import Sampling
from cllight.errors import require
from cllight.methods.base import Method
from cllight.pictures import Curves
from cllight.spaces.projector import Projector


class Projected(Method):
    """Projects each shared layer's gradient, and under Adam its update as well.

    A bias is protected as one more column of its layer. Any other shared parameter is frozen after the first task.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.projectors: dict[Layer, Projector] = {}

    def build(self) -> None:
        require(self.shared_layers, "projection needs a linear or convolutional layer that the tasks share and train")

    def gains_from_factors(self) -> bool:
        """Under Adam too, since the gradient is projected before Adam needs it whole."""
        return not self.weight_decay and not self.drift_penalty

    def is_projecting(self) -> bool:
        return bool(self.projectors)

    def project(self, gradient: Gradient) -> None:
        for layer, projector in self.projectors.items():
            gradient.project(layer, projector)

    def trained_parameters(self) -> list[Tensor]:
        if self.cursor.task == 0:
            return self.weights
        others = set(self.other_parameters)
        if names := [name for name, parameter in self.named_weights.items() if parameter in others]:
            listed = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
            self.notify(f"frozen after the first task, because they cannot be projected: {listed}")
        return [parameter for parameter in self.weights if parameter not in others]

    def constrain(self, gradient: Gradient) -> None:
        # Adam too: its update of a raw gradient lies so nearly in the protected space that little useful would be left.
        if self.is_projecting():
            self.project_and_measure(gradient)

    def update(self, gradient: Gradient) -> None:
        if not self.adam or not self.is_projecting():
            super().update(gradient)
            return
        # Adam rescales each entry, which would turn a projected gradient back into the protected space.
        shared = [parameter for layer in self.shared_layers for parameter in layer.parameters]
        before = [parameter.clone() for parameter in shared]
        super().update(gradient)
        fall = Gradient(shared, dict(zip(shared, torch._foreach_sub(before, shared), strict=True)))
        self.project_update(fall)
        torch._foreach_copy_(shared, before)
        fall.descend(1.0)

    def project_update(self, update: Gradient) -> None:
        self.project(update)

    def project_and_measure(self, gradient: Gradient) -> None:
        before = gradient.copy()
        self.project(gradient)
        if self.diagnosing:
            pairs = ((before, gradient), (before, before), (gradient, gradient))
            products = [[one.layer_dot(layer, two) for one, two in pairs] for layer in self.shared_layers]
            table = torch.stack([torch.stack(row) for row in products])
            both, old, new = torch.cat([table, table.sum(0, keepdim=True)]).clamp_min(0).T
            angles = (both / (old * new).sqrt()).nan_to_num(0).clamp_max(1).acos().rad2deg()
            names = [layer.name for layer in self.shared_layers] + ["all layers"]
            for name, angle, kept in zip(names, angles, (new / old).nan_to_num(1).sqrt(), strict=True):
                self.record(f"distortion_degrees/{name}", angle)
                self.record(f"distortion_length_kept/{name}", kept)

    def report_ranks(self, ranks: Iterable[int], fully_protected: Iterable[bool] | None = None) -> None:
        """Record each layer's basis rank, and say which layers can no longer change."""
        self.measurements["rank"] = {layer.name: rank for layer, rank in self.each_layer(ranks)}
        for layer, closed in self.each_layer(fully_protected or [True] * len(self.shared_layers)):
            if closed and self.measurements["rank"][layer.name] >= layer.width:
                self.notify(
                    f"layer {layer.name} has no room left: all {layer.width} of its input directions are protected"
                )

    def curves(self) -> dict[str, Curves]:
        ranks = [record["measurements"]["rank"] for record in self.history if "rank" in record["measurements"]]
        lines = {layer.name: [100 * each[layer.name] / layer.width for each in ranks] for layer in self.shared_layers}
        return {"ranks": Curves("Share of each layer's inputs in its basis (%)", "after task", lines)} if ranks else {}


class Sampled(Projected):
    """A projection method whose bases come from a sample of each layer's inputs.

    Args:
        threshold: The share of the inputs' energy that the first task's basis holds.
        threshold_growth: Added to the threshold for each later task, up to 0.999.
        basis_examples: Images in the sample.
        layer_examples: How many of them each shared layer uses. By default as many as give 25,600 patches.
    """

    def __init__(
        self,
        threshold: float = 0.97,
        threshold_growth: float = 0.003,
        basis_examples: int = 125,
        layer_examples: list[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sampling = Sampling(basis_examples, layer_examples, threshold, threshold_growth)

    def build(self) -> None:
        super().build()
        counts, layers = self.sampling.layer_examples, len(self.shared_layers)
        require(
            not counts or len(counts) == layers, f"layer_examples needs one count for each of {layers} shared layers"
        )
