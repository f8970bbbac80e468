"""How training on a new task will move the outputs on old inputs, worked out before that training."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.errors import CllightError, require, require_non_negative, require_positive
from cllight.internals import BatchNorm, add_all, add_all_, multiply_all_
from cllight.linalg import eigh_descending
from cllight.networks.backbone import Backbone
from cllight.ntk.kernels import kernel_matrix
from cllight.ntk.lanczos import apply_function
from cllight.ntk.tangents import Change, Kernel, KroneckerTangent, LayerTangent, Linearisation, Route, Tangent
from cllight.precision import without_tf32

MOST_PRODUCTS, PRODUCTS_BEFORE_FORMING, SMALL_KERNEL = 4096, 100, 4096


@dataclass(frozen=True)
class Training:
    """Full-batch descent on Σᵢ ℓ(f(xᵢ), yᵢ) + (λ/2)‖θ − θ_A‖², which for ℓ = ½‖f − y‖² is the NTK paper's Eq. 2.

    Args:
        ridge: λ.
        steps: How many steps. Without it, training runs to convergence (that paper's Proposition 1).
        step_size: η, for the sum over examples. Code that averages over n examples at rate ``lr`` has η = lr/n.
        loss: ℓ. Cross-entropy has no closed form, so it needs ``steps``.
    """

    ridge: float = 0.0
    steps: int | None = None
    step_size: float | None = None
    loss: Literal["squared_error", "cross_entropy"] = "squared_error"

    def __post_init__(self) -> None:
        require_non_negative(ridge=self.ridge, steps=self.steps or 0)
        require_positive(step_size=self.step_size)
        require(self.loss in ("squared_error", "cross_entropy"), f"unknown loss {self.loss}")
        require((self.steps is None) == (self.step_size is None), "give steps and step_size together")
        require(self.steps is not None or self.loss == "squared_error", "cross-entropy needs steps and step_size")

    def gain(self, eigenvalues: Tensor, noise: float) -> Tensor:
        """g(κ) in Δf_A = −K_AB g(K_BB) r. Eigenvalues below ``noise`` times the largest count as zero."""
        shifted = eigenvalues + self.ridge
        if self.steps is None or self.step_size is None:
            return torch.where(shifted > noise * eigenvalues.max(), 1 / shifted, 0)
        decay = self.step_size * shifted
        stable = (
            f"descent diverges at this step_size; it must be below {2 / float(shifted.max().clamp_min(1e-300)):.3g}"
        )
        require(decay.max() <= 2, stable)
        # 1 − (1 − x)ˢ, without cancellation where x is small.
        done = torch.where(decay < 0.5, -torch.expm1(self.steps * torch.log1p(-decay)), 1 - (1 - decay) ** self.steps)
        return torch.where(shifted > 0, done / shifted, self.step_size * self.steps)


class NewTask(NamedTuple):
    inputs: Tensor
    targets: Tensor  # class indices, or n×C values
    outputs: Sequence[int] | None = None  # those in its loss, where each task has its own head
    training: Training | None = None  # where it differs from that of the other tasks


def weight_change(tangent: Tangent, outputs: Tensor, task: NewTask, training: Training) -> Change:
    """δ, where the linearised network starts the task with ``outputs``."""
    width = outputs.shape[1]
    targets = task.targets if task.targets.is_floating_point() else F.one_hot(task.targets.long(), width)
    require(
        targets.shape == outputs.shape,
        f"targets of shape {tuple(targets.shape)} do not fit outputs {tuple(outputs.shape)}",
    )
    used = torch.zeros(width, dtype=torch.bool, device=outputs.device)
    used[slice(None) if task.outputs is None else list(task.outputs)] = True
    if training.loss == "cross_entropy":
        return _integrate(tangent, outputs.masked_fill(~used, -torch.inf), targets.to(outputs.dtype), training)
    error = (targets - outputs).to(outputs.dtype) * used
    if isinstance(tangent, KroneckerTangent):
        return _solve_on_gram(tangent, error, training)
    return tangent.pull(_solve_by_products(tangent, error, used, training))


def _solve_by_products(tangent: Tangent, error: Tensor, used: Tensor, training: Training) -> Tensor:
    def gain(eigenvalues: Tensor) -> Tensor:
        return training.gain(eigenvalues, noise=0 if training.ridge else 100 * torch.finfo(error.dtype).eps)

    # An ill-conditioned kernel needs a Lanczos basis as large as itself, so a small one is then cheaper to form.
    blocks = tangent.blocks if isinstance(tangent, LayerTangent) and error.numel() <= SMALL_KERNEL else None
    most = PRODUCTS_BEFORE_FORMING if blocks else MOST_PRODUCTS
    coefficients = apply_function(lambda vector: tangent.push(tangent.pull(vector)) * used, gain, error, most)
    if coefficients is not None:
        return coefficients
    if not blocks:
        raise CllightError(f"the kernel is too ill-conditioned to solve in {most} products; raise the ridge")
    kernel = kernel_matrix(blocks, blocks) * (used[:, None, None] & used)
    values, vectors = eigh_descending(kernel.view(error.numel(), -1))
    return (vectors @ (gain(values) * (error.flatten().double() @ vectors))).view(error.shape).to(error.dtype)


def _solve_on_gram(tangent: KroneckerTangent, error: Tensor, training: Training) -> Change:
    """Φᵀg(ΦΦᵀ) = g(ΦᵀΦ)Φᵀ, so only the smaller Gram matrix is decomposed."""
    features = tangent.features
    few = len(features) <= features.shape[1]
    values, vectors = eigh_descending(features @ features.T if few else features.T @ features)
    gains = training.gain(values, min(features.shape) * torch.finfo(values.dtype).eps)
    if few:
        return tangent.pull(vectors @ (gains[:, None] * (vectors.T @ error)))
    return [(tangent.pull(error)[0] @ vectors * gains) @ vectors.T]


def _integrate(tangent: Tangent, logits: Tensor, targets: Tensor, training: Training) -> Change:
    """Take the steps on the linearised network."""
    assert training.steps is not None and training.step_size is not None
    change = tangent.pull(torch.zeros_like(targets))
    for _ in range(training.steps):
        slope = tangent.pull((logits + tangent.push(change)).softmax(1) - targets)
        multiply_all_(change, 1 - training.step_size * training.ridge)
        add_all_(change, slope, alpha=-training.step_size)
    return change


@torch.no_grad()
@without_tf32()
def predict_sequence(
    network: nn.Module,
    probes: Tensor,
    tasks: Sequence[NewTask],
    training: Training | None = None,
    kernel: Kernel = "network",
    route: Route | None = None,
    relinearise: bool = False,
) -> list[Tensor]:
    """The drift of ``network(probes)`` from now until the end of each task, as probes × outputs.

    Each task starts from where the last one left the linearised network. With ``relinearise``, each predicted change
    is instead applied to a copy of the real network, and the kernel is taken again there.
    """
    require(len(probes) and all(len(task.inputs) for task in tasks), "probes and tasks need at least one example each")
    backbones = nn.ModuleList(module for module in network.modules() if isinstance(module, Backbone))
    in_own_mode = set(network.modules()) - set(backbones.modules())  # a backbone always runs as in a test
    require(
        not any(isinstance(module, BatchNorm) and module.training for module in in_own_mode),
        "the formula holds batch norm's statistics fixed, but training would move them: train a "
        "cllight.ntk.Linearised(network) instead, or call network.eval() if it will be trained in that mode",
    )
    largest = max([probes, *(task.inputs for task in tasks)], key=len)
    linear = Linearisation(copy.deepcopy(network) if relinearise else network, largest, kernel, route)
    old = linear.at(probes)
    drifts: list[Tensor] = []
    total: Change = []
    for task in tasks:
        new = linear.at(task.inputs)
        outputs = new.outputs + new.push(total) if total else new.outputs
        change = weight_change(new, outputs, task, task.training or training or Training())
        if relinearise:
            linear.move(change)
            drifts.append(linear.at(probes).outputs - old.outputs)
        else:
            total = list(add_all(total, change)) if total else change
            drifts.append(old.push(total))
    return drifts


def predict_drift(
    network: nn.Module,
    probes: Tensor,
    inputs: Tensor,
    targets: Tensor,
    training: Training | None = None,
    kernel: Kernel = "network",
    route: Route | None = None,
) -> Tensor:
    """Δf_A = −K_AB g(K_BB) r_B for one new task. By default at convergence with λ = 0, where g(K) = K⁺."""
    return predict_sequence(network, probes, [NewTask(inputs, targets)], training, kernel, route)[0]
