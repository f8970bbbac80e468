"""GPM, SGP, TRGP, GPCNS, LSS and their pairings: a hard space, a soft space and a trust region, each optional."""

from typing import Any, Literal

import torch
from lightning.pytorch import Callback
from torch import Tensor, nn

from cllight.attributes import setting
from cllight.autograd.calls import Handler
from cllight.autograd.gradient import Gradient
from cllight.autograd.layers import Layer
from cllight.callbacks.bases import FeatureBases, GradientBases, TrustRegions
from cllight.callbacks.fisher import LossSensitiveScales
from cllight.data.examples import Batch
from cllight.data.stream import TaskStream
from cllight.errors import require, require_non_negative, require_positive
from cllight.memory.features import LayerMemory
from cllight.methods.projection.projected import Sampled
from cllight.pictures import Curves
from cllight.spaces.feature_spaces import ScaledBasis, Space
from cllight.spaces.projector import scaled_projector
from cllight.spaces.trust_region import Rescaler, Scalings, TrustRegion


class Projection(Sampled):
    """Descend on L + λ Σ ‖G M S‖² (Eq. 4), with the gradient then projected off the hard space (Eq. 9).

    Args:
        hard: The space that is projected out.
        soft: The space whose share of the gradient is penalised.
        trust_region: Lets each task rescale the protected weights.
        soft_weight: λ.
        soft_squared: Square each layer's norm, as Eq. 3 does. Appendix D.4 does not.
        soft_reduction: ``sum`` adds the squares of a layer's entries, as Eq. 3 does. ``mean`` averages them.
        selection: ``residual`` is GPM's rule for growing a basis; ``joint`` is that of TRGP and Appendix C.2.
        fisher_examples: Examples behind a loss-sensitive space's Fisher; ``null`` for all.
        gradient_examples: Examples behind GPCNS's final gradient.
    """

    static_step = True

    def __init__(
        self,
        hard: Space | None = None,
        soft: Space | None = None,
        trust_region: TrustRegion | None = None,
        soft_weight: float = 1e-3,
        soft_squared: bool = True,
        selection: Literal["residual", "joint"] = "residual",
        fisher_examples: int | None = 1024,
        gradient_examples: int = 16,
        soft_reduction: Literal["sum", "mean"] = "sum",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(hard or soft, "Projection needs a hard space, a soft space or both")
        require_non_negative(soft_weight=soft_weight)
        require_positive(fisher_examples=fisher_examples, gradient_examples=gradient_examples)
        self.hard, self.soft, self.trust_region = hard, soft, trust_region
        self.soft_weight, self.soft_squared, self.selection = soft_weight, soft_squared, selection
        self.soft_reduction = soft_reduction
        self.fisher_examples, self.gradient_examples = fisher_examples, gradient_examples
        self.too_high = "--model.soft_weight or --model.lr" if soft else "--model.lr"
        self.memories, self.scalings = nn.ModuleList(), nn.ModuleList()
        self.rescalers: dict[int, Rescaler] = {}
        self.spaces: dict[str, list[ScaledBasis]] = {}
        self.spaces_after = 0

    def accept(self, stream: TaskStream) -> None:
        known = stream.scenario == "task" or not self.trust_region
        require(
            known, "a trust region belongs to one task, so it needs task identity at test time: --data.scenario task"
        )

    def build(self) -> None:
        super().build()
        self.memories.extend(LayerMemory(layer.width) for layer in self.shared_layers)
        self.scalings.extend(Scalings() for _ in self.shared_layers)

    def configure_callbacks(self) -> list[Callback]:
        needs = {need for space in (self.hard, self.soft) if space for need in space.needs}
        callbacks: list[Callback] = []
        if self.trust_region:
            needs.add("features")
            callbacks.append(TrustRegions(self.memories, self.scalings, self.trust_region))
        if needs & {"features", "own_bases"}:
            callbacks.append(FeatureBases(self.memories, self.sampling, self.selection, needs))
        if "sensitivity" in needs:
            callbacks.append(LossSensitiveScales(self.memories, self.fisher_examples))
        if "gradients" in needs:
            callbacks.append(GradientBases(self.memories, self.sampling, self.gradient_examples, self))
        return callbacks

    def gains_from_factors(self) -> bool:
        return super().gains_from_factors() or self.soft is not None

    def trained_parameters(self) -> list[Tensor]:
        regions = self._rescaler(self.cursor.task).regions.values()
        return super().trained_parameters() + [change.requires_grad_() for own in regions for _, change in own]

    def prepare_task(self) -> None:
        # Made now, since that reads from the device and a step must not.
        self.rescalers = {self.cursor.task: self._rescaler(self.cursor.task)}
        spaces = self._spaces(self.cursor.task)
        self.projectors = {
            layer: scaled_projector(*each)
            for layer, each in zip(self.shared_layers, spaces.get("hard", ()), strict=False)
        }
        soft = zip(self.shared_layers, spaces.get("soft", ()) if self.soft_weight else (), strict=False)
        self.soft_directions = {layer: each.scaled() for layer, each in soft}

    def handlers(self) -> list[Handler]:
        if not self.trust_region:
            return []
        if self.active_task not in self.rescalers:
            # Only the task in use is cached, since each holds copies of its bases.
            self.rescalers = {task: each for task, each in self.rescalers.items() if task == self.cursor.task}
            self.rescalers[self.active_task] = self._rescaler(self.active_task)
        return [self.rescalers[self.active_task]]

    def fold_in_trust_region(self, task: int) -> None:
        """Overwrite the weights with ``task``'s W_eff, for a network that will only ever serve that task."""
        rescaler = self._rescaler(task)
        for layer in rescaler.regions:
            torch._foreach_copy_(layer.parameters, rescaler.effective_weights(layer))

    def gradient(self, batch: Batch) -> Gradient:
        if not self.soft_directions:
            return super().gradient(batch)
        with setting([self], second_order=True):
            loss = self.total_loss(batch)
        penalised = [parameter for layer in self.soft_directions for parameter in layer.parameters]
        # Reduced first: each rank squaring its own gradient would be another penalty.
        plain = self.differentiate(loss, penalised, create_graph=True).reduce()
        energy = torch.stack([self._soft_energy(plain, layer) for layer in self.soft_directions])
        penalty = (energy if self.soft_squared else energy.clamp_min(1e-24).sqrt()).sum()
        return self.differentiate(loss + self.record("loss/soft", self.soft_weight * penalty))

    def _soft_energy(self, gradient: Gradient, layer: Layer) -> Tensor:
        energy = gradient.energy_in(layer, self.soft_directions[layer])
        return energy / (len(layer.weight) * layer.width) if self.soft_reduction == "mean" else energy

    def on_task_end(self) -> None:
        spaces = self._spaces(self.cursor.task + 1)
        shown = spaces.get("hard") or spaces["soft"]
        closed = [bool(self.hard) and (each.scales is None or bool((each.scales == 1).all())) for each in shown]
        self.report_ranks([each.basis.shape[1] for each in shown], closed)
        for role, bases in spaces.items():
            means = {
                layer.name: each.scales.mean().item()
                for layer, each in self.each_layer(bases)
                if each.scales is not None and len(each.scales)
            }
            self.measurements |= {f"mean_{role}_scale": means} if means else {}

    def curves(self) -> dict[str, Curves]:
        pictures = {}
        for role, bases in self._spaces(self.cursor.task).items():
            lines = {
                layer.name: sorted(each.scales.tolist(), reverse=True)
                for layer, each in self.each_layer(bases)
                if each.scales is not None
            }
            if lines:
                pictures[f"{role}_scales"] = Curves(f"Scales of the {role} space", "basis vector, by scale", lines)
        return super().curves() | pictures

    def _spaces(self, tasks_done: int) -> dict[str, list[ScaledBasis]]:
        if tasks_done != self.spaces_after or self.trainer.world_size > 1:
            roles = {"hard": self.hard, "soft": self.soft} if tasks_done else {}
            self.spaces_after = tasks_done
            self.spaces = {
                role: [space(memory, tasks_done) for _, memory in self.each_layer(self.memories)]
                for role, space in roles.items()
                if space
            }
        return self.spaces

    def _rescaler(self, task: int) -> Rescaler:
        layers = self.each_layer(self.memories, self.scalings)
        return Rescaler({layer: scalings.regions(task, memory.features) for layer, memory, scalings in layers})
