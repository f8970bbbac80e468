"""Adam-NSCL (Wang et al., 2021)."""

from typing import Any

from lightning.pytorch import Callback
from torch import Tensor, nn

from cllight.autograd.gradient import Gradient
from cllight.callbacks.covariances import InputCovariances
from cllight.callbacks.fisher import PredictionFisher
from cllight.errors import require, require_non_negative, require_positive
from cllight.memory.anchor import Anchor
from cllight.memory.features import RowSpan
from cllight.methods.projection.projected import Projected
from cllight.methods.regularisation.anchored import AnchorPenalty
from cllight.spaces.null_space import null_space_projector, occupied_basis


class AdamNSCL(Projected):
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
        require(null_factor >= 1, f"null_factor must be 1 or more, not {null_factor}")
        require(self.adam, "Adam-NSCL needs --model.optimizer adam; give its method file after the benchmark file")
        require_non_negative(anchor_strength=anchor_strength)
        require_positive(later_rate=later_rate, head_rate=head_rate, other_rate=other_rate)
        self.null_factor, self.anchor_strength = null_factor, anchor_strength
        self.later_rate, self.head_rate, self.other_rate = later_rate, head_rate, other_rate
        self.spans, self.anchor = nn.ModuleList(), Anchor()

    def build(self) -> None:
        if self.stream.scenario == "class":
            # The head's null space holds next to nothing, so no new class could be learnt in it.
            self.shared_layers = [layer for layer in self.shared_layers if layer.weight is not self.net.head.weight]
            require(self.shared_layers, "Adam-NSCL leaves a head that gains classes alone, and no other layer trains")
        super().build()
        self.spans.extend(RowSpan(layer.width) for layer in self.shared_layers)

    def configure_callbacks(self) -> list[Callback]:
        return [InputCovariances(self.spans), PredictionFisher(self.anchor)]

    def gains_from_factors(self) -> bool:
        return False

    def trained_parameters(self) -> list[Tensor]:
        return self.weights

    def relative_rate(self, parameter: Tensor) -> float:
        if parameter in {each for layer in self.shared_layers for each in layer.parameters}:
            return self.later_rate if self.cursor.task else 1.0
        return self.other_rate if parameter in set(self.other_parameters) else self.head_rate

    def prepare_task(self) -> None:
        if self.stream.scenario == "class":
            self.notify("Adam-NSCL does not project a head that gains classes, so old classes are not protected there")
        self.penalty = AnchorPenalty(self, self.anchor, self.other_parameters, 2 * self.anchor_strength)
        if self.cursor.task:
            self.projectors = {layer: null_space_projector(basis) for layer, basis in self.each_layer(self._occupied())}

    def regularise(self, gradient: Gradient) -> None:
        super().regularise(gradient)
        self.penalty.add_to(gradient)

    def constrain(self, gradient: Gradient) -> None:
        """As published, Adam sees the raw gradient."""

    def project_update(self, update: Gradient) -> None:
        self.project_and_measure(update)

    def on_task_end(self) -> None:
        self.report_ranks([basis.shape[1] for basis in self._occupied()])

    def _occupied(self) -> list[Tensor]:
        return [occupied_basis(span.rows, self.null_factor) for _, span in self.each_layer(self.spans)]
