"""GPM, SGP, TRGP, GPCNS, LSS and their pairings: a hard space, a soft space and a trust region, each optional."""

from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from lightning.pytorch import Callback
from torch import Tensor

from cllight.autograd.calls import Handler
from cllight.autograd.gradient import Gradient
from cllight.autograd.layers import Layer
from cllight.callbacks.bases import FeatureBases, GradientBases, TrustRegions
from cllight.callbacks.fisher import LossSensitiveScales
from cllight.callbacks.representations import Sampling
from cllight.data import Stream
from cllight.data.examples import Batch
from cllight.distributed import world_size
from cllight.errors import require, require_non_negative, require_positive
from cllight.internals import copy_all_
from cllight.memory.base import PerLayer
from cllight.memory.features import LayerMemory
from cllight.methods.base import Method
from cllight.methods.projection.parts import LayerProjection
from cllight.pictures import Curves, Points
from cllight.spaces.feature_spaces import ScaledBasis, Space
from cllight.spaces.projector import scaled_projector
from cllight.spaces.trust_region import Rescaler, Scalings, TrustRegion


@dataclass
class _Derived:
    """What follows from the memories, and is dear enough to keep."""

    rescalers: dict[int, Rescaler] = field(default_factory=dict)  # by task
    spaces: dict[str, list[ScaledBasis]] = field(default_factory=dict)  # by role, and then by layer
    tasks_in_spaces: int = 0


class Projection(Method):
    """Descend on L + λ Σ ‖G M S‖² and then project: G ← G(I − M′S′M′ᵀ) (the projection paper's Eq. 4 and 9).

    G is a layer's gradient of the loss L. M and S are the soft space's basis and scales, and M′ and S′ the hard one's.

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
        threshold: The share of the inputs' energy that the first task's basis holds.
        threshold_growth: Added to the threshold for each later task, up to 0.999.
        basis_examples: Images in the sample of each layer's inputs.
        layer_examples: How many of them each shared layer uses. By default as many as give 25,600 patches.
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
        threshold: float = 0.97,
        threshold_growth: float = 0.003,
        basis_examples: int = 125,
        layer_examples: list[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.projection = LayerProjection()
        self.sampling = Sampling(basis_examples, layer_examples, threshold, threshold_growth)
        require(hard or soft, "Projection needs a hard space, a soft space or both")
        require_non_negative(soft_weight=soft_weight)
        require_positive(fisher_examples=fisher_examples, gradient_examples=gradient_examples)
        self.hard, self.soft, self.trust_region = hard, soft, trust_region
        self.soft_weight, self.soft_squared, self.selection = soft_weight, soft_squared, selection
        self.soft_reduction = soft_reduction
        self.fisher_examples, self.gradient_examples = fisher_examples, gradient_examples
        self.memories, self.scalings = PerLayer[LayerMemory](), PerLayer[Scalings]()
        self.derived = _Derived()

    def what_to_lower(self) -> str:
        return "--model.soft_weight or --model.lr" if self.soft else "--model.lr"

    def accept(self, stream: Stream) -> None:
        known = stream.scenario == "task" or not self.trust_region
        require(
            known, "a trust region belongs to one task, so it needs task identity at test time: --data.scenario task"
        )

    def build(self) -> None:
        self.sampling.require_count_for_each(self.model.shared_layers)
        self.memories.extend(LayerMemory(layer.width) for layer in self.model.shared_layers)
        self.scalings.extend(Scalings() for _ in self.model.shared_layers)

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
            callbacks.append(
                GradientBases(self.memories, self.sampling, self.gradient_examples, self.projection.project)
            )
        return callbacks

    def gains_from_factors(self) -> bool:
        return not self.decay_terms or self.soft is not None

    def trained_parameters(self) -> list[Tensor]:
        regions = self._rescaler(self.cursor.task).regions.values()
        return super().trained_parameters() + [change.requires_grad_() for own in regions for _, change in own]

    def prepare_task(self) -> None:
        # Made now, since that reads from the device and a step must not.
        self.derived.rescalers = {self.cursor.task: self._rescaler(self.cursor.task)}
        spaces = self._spaces(self.cursor.task)
        hard = zip(self.projection.layers, spaces.get("hard", ()), strict=False)
        self.projection.projectors = {layer: scaled_projector(*basis) for layer, basis in hard}
        soft = zip(self.projection.layers, spaces.get("soft", ()) if self.soft_weight else (), strict=False)
        self.soft_directions = {layer: basis.scaled() for layer, basis in soft}

    def handlers(self, task: int) -> list[Handler]:
        if not self.trust_region or not len(self.scalings):
            return []
        rescalers = self.derived.rescalers
        if task not in rescalers:
            # Only the task in use is kept, since each holds copies of its bases.
            for other in rescalers.keys() - {self.cursor.task}:
                del rescalers[other]
            rescalers[task] = self._rescaler(task)
        return [rescalers[task]]

    def fold_in_trust_region(self, task: int) -> None:
        """Overwrite the weights with ``task``'s W_eff, for a network that will only ever serve that task."""
        rescaler = self._rescaler(task)
        for layer in rescaler.regions:
            copy_all_(layer.parameters, rescaler.effective_weights(layer))

    def gradient(self, batch: Batch) -> Gradient:
        layers = self.projection.trained_layers
        if not self.soft_directions or not layers:
            return super().gradient(batch)
        with self.model.twice_differentiable():
            loss = self.total_loss(batch)
        penalised = [parameter for layer in layers for parameter in layer.parameters]
        # Reduced first: each rank squaring its own gradient would be another penalty.
        plain = self.differentiate(loss, penalised, create_graph=True).reduce()
        energy = torch.stack([self._soft_energy(plain, layer) for layer in layers])
        penalty = (energy if self.soft_squared else energy.clamp_min(1e-24).sqrt()).sum()
        return self.differentiate(loss + self.record("loss/soft", self.soft_weight * penalty))

    def _soft_energy(self, gradient: Gradient, layer: Layer) -> Tensor:
        energy = gradient.energy_in(layer, self.soft_directions[layer])
        return energy / (len(layer.weight) * layer.width) if self.soft_reduction == "mean" else energy

    def on_task_end(self) -> None:
        spaces = self._spaces(self.cursor.task + 1)
        shown = spaces.get("hard") or spaces["soft"]
        closed = [bool(self.hard) and (basis.scales is None or bool((basis.scales == 1).all())) for basis in shown]
        self.projection.report_ranks(self, [basis.basis.shape[1] for basis in shown], closed)
        for role, bases in spaces.items():
            means = {
                layer.name: basis.scales.mean().item()
                for layer, basis in zip(self.projection.layers, bases, strict=True)
                if basis.scales is not None and len(basis.scales)
            }
            self.measurements |= {f"mean_{role}_scale": means} if means else {}

    def curves(self) -> dict[str, Curves | Points]:
        pictures = {}
        for role, bases in self._spaces(self.cursor.task).items():
            lines = {
                layer.name: sorted(basis.scales.tolist(), reverse=True)
                for layer, basis in zip(self.projection.layers, bases, strict=True)
                if basis.scales is not None
            }
            if lines:
                pictures[f"{role}_scales"] = Curves(f"Scales of the {role} space", "basis vector, by scale", lines)
        return super().curves() | pictures

    def _spaces(self, tasks_done: int) -> dict[str, list[ScaledBasis]]:
        if tasks_done != self.derived.tasks_in_spaces or world_size() > 1:
            roles = {"hard": self.hard, "soft": self.soft} if tasks_done else {}
            self.derived.tasks_in_spaces = tasks_done
            self.derived.spaces = {
                role: [space(memory, tasks_done) for memory in self.memories] for role, space in roles.items() if space
            }
        return self.derived.spaces

    def _rescaler(self, task: int) -> Rescaler:
        layers = zip(self.projection.layers, self.memories, self.scalings, strict=True)
        return Rescaler({layer: scalings.regions(task, memory.features) for layer, memory, scalings in layers})
