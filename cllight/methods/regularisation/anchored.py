"""Methods that pull each weight towards where old tasks left it."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Callback
from torch import Tensor

from cllight.autograd.gradient import Gradient
from cllight.callbacks.fisher import FisherMatrices
from cllight.errors import require_non_negative, require_positive
from cllight.memory.anchor import Anchor
from cllight.memory.base import TensorList
from cllight.methods.base import Method


class AnchorPenalty:
    """½ Σ K ⊙ (θ − θ*)² for one task, with K = strength × importance."""

    def __init__(self, method: Method, anchor: Anchor, parameters: Sequence[Tensor], strength: float) -> None:
        self.method, self.parameters, self.centres = method, list(parameters), list(anchor.centre)
        # An SGD step would overshoot a stiffer spring, and then diverge. At the cap it lands on the anchor.
        cap = torch.inf if method.adam else 1 / method.schedule.lr
        self.stiffness = [(importance * strength).clamp_max_(cap) for importance in anchor.importance]

    def add_to(self, gradient: Gradient) -> None:
        if not self.centres:
            return
        offsets = torch._foreach_sub(self.parameters, self.centres)
        if self.method.diagnosing:
            energy = [(offset.square() * each).sum() for offset, each in zip(offsets, self.stiffness, strict=True)]
            self.method.record("loss/anchor", torch.stack(energy).sum() / 2)
        torch._foreach_mul_(offsets, self.stiffness)
        torch._foreach_add_(offsets, gradient.tensors(self.parameters))
        gradient.assign(offsets, self.parameters)


class EWC(Method):
    """Elastic weight consolidation (Kirkpatrick et al., 2017): (λ/2) Σ over tasks of F ⊙ (θ − θ*)².

    Args:
        strength: λ.
        fisher_examples: Examples behind each task's Fisher. By default all of them.
    """

    static_step = True

    def __init__(self, strength: float = 1000.0, fisher_examples: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_non_negative(strength=strength)
        require_positive(fisher_examples=fisher_examples)
        self.strength, self.fisher_examples, self.anchor = strength, fisher_examples, Anchor()

    def configure_callbacks(self) -> list[Callback]:
        return [FisherMatrices(self.anchor, self.fisher_examples)]

    def prepare_task(self) -> None:
        self.penalty = AnchorPenalty(self, self.anchor, self.weights, self.strength)

    def regularise(self, gradient: Gradient) -> None:
        super().regularise(gradient)
        self.penalty.add_to(gradient)


class SI(Method):
    """Synaptic intelligence (Zenke et al., 2017): c Σ Ω ⊙ (θ − θ*)², Ω being each weight's share in the loss's fall.

    Args:
        strength: c.
        damping: ξ, added to the square of a weight's movement over a task.
    """

    static_step = True

    def __init__(self, strength: float = 1.0, damping: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_non_negative(strength=strength)
        require_positive(damping=damping)
        self.strength, self.damping = strength, damping
        self.anchor, self.start, self.credit = Anchor(), TensorList(), TensorList()

    def on_task_start(self) -> None:
        self.start.replace(weight.clone() for weight in self.weights)
        self.credit.replace(torch.zeros_like(weight) for weight in self.weights)

    def prepare_task(self) -> None:
        self.penalty = AnchorPenalty(self, self.anchor, self.weights, 2 * self.strength)

    def regularise(self, gradient: Gradient) -> None:
        self.plain_gradient = gradient.tensors()
        super().regularise(gradient)
        self.penalty.add_to(gradient)

    def update(self, gradient: Gradient) -> None:
        fall = [weight.clone() for weight in self.weights]
        super().update(gradient)
        torch._foreach_sub_(fall, self.weights)
        torch._foreach_addcmul_(list(self.credit), self.plain_gradient, fall)

    def restorable(self) -> list[Tensor]:
        return [*super().restorable(), *self.credit]

    def on_task_end(self) -> None:
        # Noise can leave a weight with negative credit, which would push it away from its anchor.
        importance = [
            credit.clamp_min(0) / ((weight - start).square() + self.damping)
            for credit, weight, start in zip(self.credit, self.weights, self.start, strict=True)
        ]
        self.anchor.add(importance, self.weights, recentre=True)
        self.start.replace([])
        self.credit.replace([])
