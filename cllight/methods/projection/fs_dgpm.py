"""Flattening sharpness for dynamic gradient projection memory (Deng et al., 2021)."""

from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from cllight.attributes import setting
from cllight.autograd.gradient import Gradient
from cllight.data.examples import Batch
from cllight.errors import require_non_negative
from cllight.memory.base import TensorList
from cllight.memory.features import leading_basis
from cllight.methods.projection.projected import Sampled
from cllight.methods.replay.reservoir import Rehearsing

LIMIT = 2.0  # on each entry of an ascent, and on the length of each gradient


class FSDGPM(Sampled, Rehearsing):
    """Climb the new task's loss inside the protected space, then descend on new and stored examples from there.

    The importances λ of P = M diag(λ) Mᵀ are learnt through that climb.

    Args:
        ascent_rate: η₁.
        importance_rate: η₂.
    """

    static_step = True

    def __init__(self, ascent_rate: float = 1e-3, importance_rate: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_non_negative(ascent_rate=ascent_rate, importance_rate=importance_rate)
        self.ascent_rate, self.importance_rate = ascent_rate, importance_rate
        self.bases, self.importances = TensorList(), TensorList()

    def gains_from_factors(self) -> bool:
        return False

    def prepare_task(self) -> None:
        self.protected = {
            layer: (basis, importance.requires_grad_())
            for layer, basis, importance in zip(self.shared_layers, self.bases, self.importances, strict=False)
        }
        self.projectors = {
            layer: lambda rows, pair=pair: rows - _inside(rows, *pair)  # type: ignore[misc]
            for layer, pair in self.protected.items()
        }

    def gradient(self, batch: Batch) -> Gradient:
        joined, weights, losses = self.with_recalled(batch), self.trained, []
        for half in torch.arange(len(batch.y), device=self.device).chunk(2):
            with setting([self], second_order=True):
                loss = self._loss_at(weights, batch.take(half))
            slopes = Gradient.of(loss, weights, create_graph=True).reduce().tensors()
            ascent = Gradient(self.trained, dict(zip(self.trained, slopes, strict=True)))
            for layer, pair in self.protected.items():
                ascent.project(layer, lambda rows, pair=pair: _inside(rows, *pair))  # type: ignore[misc]
            weights = [
                weight.add(slope.clamp(-LIMIT, LIMIT), alpha=self.ascent_rate * self.cursor.rate)
                for weight, slope in zip(weights, ascent.tensors(), strict=True)
            ]
            losses.append(self._loss_at(weights, joined))
        self.remember(batch)
        loss = self.record("loss/task", torch.stack(losses).mean())
        return self.differentiate(loss, [*self.trained, *self.importances])

    def regularise(self, gradient: Gradient) -> None:
        importances = list(self.importances)
        if importances:
            of_importances = gradient.split_off(importances)
            of_importances.clip(LIMIT)
            of_importances.descend(self.importance_rate * self.cursor.rate)
            for importance in importances:
                importance.clamp_(0, 1)
        gradient.clip(LIMIT)
        super().regularise(gradient)

    def _loss_at(self, weights: list[Tensor], batch: Batch) -> Tensor:
        moved = dict(zip(self.trained, weights, strict=True))
        named = {name: moved[weight] for name, weight in self.named_weights.items() if weight in moved}
        logits = self.run(lambda x: functional_call(self.net, named, (x,)), batch.x)
        return self.task_loss(self.restrict(logits, batch.task), batch.y)

    def on_rate_change(self) -> None:
        self.optimizer.state.clear()

    def on_task_end(self) -> None:
        """Rebuild the bases from the reservoir."""
        with self.net.mode("batch"):
            matrices = self.sampling.matrices(self, self.reservoir[self.reservoir.draw(self.sampling.examples)].x)
        threshold = self.sampling.threshold_for(self.cursor.task)
        self.bases.replace(leading_basis(rows, threshold).to(rows.dtype).contiguous() for rows in matrices)
        self.importances.replace(torch.ones_like(basis[0]) for basis in self.bases)
        self.report_ranks([basis.shape[1] for basis in self.bases])


def _inside(rows: Tensor, basis: Tensor, importance: Tensor) -> Tensor:
    return (rows @ basis * importance) @ basis.T
