"""Adam-NSCL (Wang et al., 2021)."""

from typing import Any

from lightning.pytorch import Callback
from torch import Tensor

from cllight.autograd.gradient import Gradient
from cllight.callbacks.base import MethodView
from cllight.callbacks.covariances import InputCovariances
from cllight.callbacks.fisher import PredictionFisher
from cllight.errors import require, require_non_negative, require_positive
from cllight.memory.anchor import Anchor
from cllight.memory.base import PerLayer
from cllight.memory.features import RowSpan
from cllight.methods.base import Method
from cllight.methods.projection.parts import LayerProjection
from cllight.methods.regularisation.anchored import AnchorPenalty
from cllight.spaces.null_space import null_space_projector, occupied_basis


class UpdateProjection(LayerProjection):
    """As published, the optimiser sees the raw gradient, and parameters that cannot be projected stay trainable."""

    def trained_among(self, method: MethodView, parameters: list[Tensor]) -> list[Tensor]:
        return parameters

    def constrain(self, method: MethodView, gradient: Gradient) -> None:
        pass

    def projects_updates(self) -> bool:
        return self.is_active()

    def project_update(self, method: MethodView, update: Gradient) -> None:
        self.project_and_measure(method, update)


class AdamNSCL(Method):
    """Project Adam's update into the approximate null space of each layer's past inputs.

    Parameters that cannot be projected, such as batch norm's, stay trainable under a Fisher penalty.

    Args:
        null_factor: a. Eigenvalues up to this many times the smallest count as zero.
        anchor_strength: The weight of the Fisher penalty.
        later_rate: The shared layers' rate after the first task, relative to ``lr``.
        head_rate: The rate of a task's own head, relative to ``lr``.
        other_rate: The rate of the parameters that cannot be projected, relative to ``lr``.
    """

    static_step = True

    def __init__(
        self,
        null_factor: float = 10.0,
        anchor_strength: float = 100.0,
        later_rate: float = 0.5,
        head_rate: float = 10.0,
        other_rate: float = 5.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.projection = UpdateProjection()
        require(null_factor >= 1, f"null_factor must be 1 or more, not {null_factor}")
        advice = "give its method file after the benchmark file"
        require(self.optimizer_choice.kind != "sgd", f"Adam-NSCL needs --model.optimizer adam; {advice}")
        require_non_negative(anchor_strength=anchor_strength)
        require_positive(later_rate=later_rate, head_rate=head_rate, other_rate=other_rate)
        self.null_factor = null_factor
        self.later_rate, self.head_rate, self.other_rate = later_rate, head_rate, other_rate
        self.spans, self.anchor = PerLayer[RowSpan](), Anchor()
        self.penalty = AnchorPenalty(self.anchor, 2 * anchor_strength, lambda model: model.other_parameters)

    def build(self) -> None:
        layers = self.model.shared_layers
        if self.stream.scenario == "class":
            # The head's null space holds next to nothing, so no new class could be learnt in it.
            layers = [layer for layer in layers if layer.weight is not self.net.head.weight]
            require(layers, "Adam-NSCL leaves a head that gains classes alone, and no other layer trains")
        self.projection.layers += layers
        self.spans.extend(RowSpan(layer.width) for layer in layers)

    def configure_callbacks(self) -> list[Callback]:
        return [InputCovariances(self.spans, self.projection.layers), PredictionFisher(self.anchor)]

    def relative_rate(self, parameter: Tensor) -> float:
        if parameter in {weight for layer in self.projection.layers for weight in layer.parameters}:
            return self.later_rate if self.cursor.task else 1.0
        return self.other_rate if parameter in set(self.model.other_parameters) else self.head_rate

    def prepare_task(self) -> None:
        if self.stream.scenario == "class":
            self.notify("Adam-NSCL does not project a head that gains classes, so old classes are not protected there")
        if self.cursor.task:
            bases = zip(self.projection.layers, self._occupied(), strict=True)
            self.projection.projectors = {layer: null_space_projector(basis) for layer, basis in bases}

    def on_task_end(self) -> None:
        self.projection.report_ranks(self, [basis.shape[1] for basis in self._occupied()])

    def _occupied(self) -> list[Tensor]:
        return [occupied_basis(span.rows, self.null_factor) for span in self.spans]
