"""Measures of how well the theory describes a real drift. A drift is probes × outputs; modes are that × k."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.autograd.layers import outside_layers
from cllight.ntk.jacobian import Block, jacobian_blocks
from cllight.ntk.kernels import Eigenmodes, kernel_matrix, kronecker_eigenmodes, network_eigenmodes
from cllight.ntk.tangents import Kernel, KroneckerTangent, Linearisation, evaluating
from cllight.precision import without_tf32


def _cosine_gap(first: Tensor, second: Tensor) -> float:
    """1 − cosine, as half the squared distance of the unit vectors, which keeps its digits near zero."""
    if not first.any() or not second.any():
        return float(first.any() or second.any())
    return float(
        (F.normalize(first.flatten(), dim=0, eps=0) - F.normalize(second.flatten(), dim=0, eps=0)).square().sum() / 2
    )


def agreement(predicted: Tensor, realised: Tensor) -> dict[str, float]:
    """Much of a drift is one shift common to all probes, which flatters the cosine. The centred one removes it."""
    predicted, realised = predicted.double(), realised.double()
    gap = _cosine_gap(predicted, realised)
    return {
        "one_minus_cosine": gap,
        "cosine": 1 - gap,
        "centred_cosine": 1 - _cosine_gap(predicted - predicted.mean(0), realised - realised.mean(0)),
        "relative_error": float((predicted - realised).norm() / realised.norm().clamp_min(1e-150)),
    }


def energy_by_mode(drift: Tensor, modes: Tensor) -> Tensor:
    """The share of ‖drift‖² along each mode."""
    drift = drift.double().flatten()
    return (drift @ modes.double().flatten(0, 1)).square() / drift.square().sum().clamp_min(1e-300)


def split_drift(drift: Tensor, modes: Tensor) -> tuple[float, float]:
    """The drift's length inside the span of the modes, and outside it."""
    basis, drift = modes.double().flatten(0, 1), drift.double().flatten()
    inside = drift @ basis
    return float(inside.norm()), float((drift - basis @ inside).norm())


def principal_angles(first: Tensor, second: Tensor) -> Tensor:
    """In degrees, smallest first, between the spans of two sets of modes."""
    overlap = first.double().flatten(0, 1).T @ second.double().flatten(0, 1)
    return torch.linalg.svdvals(overlap).clamp_max(1).acos().rad2deg()


def _blocks(linear: Linearisation, x: Tensor) -> list[Block]:
    others = outside_layers(linear.parameters.values(), linear.layers)
    with evaluating(linear.network):
        return list(jacobian_blocks(linear.network, x, linear.layers, others))


@torch.no_grad()
@without_tf32()
def eigenmodes(network: nn.Module, probes: Tensor, k: int, kernel: Kernel = "network") -> Eigenmodes:
    """The top k modes of K_AA: the vulnerable subspace."""
    linear = Linearisation(network, probes, kernel)
    if linear.route != "kronecker":
        return network_eigenmodes(_blocks(linear, probes), k)
    head = KroneckerTangent(network, linear.layers[0], probes)
    gram, outputs = head.features @ head.features.T, head.outputs.shape[1]
    return kronecker_eigenmodes(gram, range(outputs), outputs, min(k, head.outputs.numel())).whole()


@torch.no_grad()
@without_tf32()
def coupling(network: nn.Module, old: Tensor, new: Tensor, kernel: Kernel = "network") -> float:
    """‖K_AB‖, the Frobenius norm of the kernel between two tasks' inputs."""
    linear = Linearisation(network, old, kernel)
    if linear.route != "kronecker":
        return float(kernel_matrix(_blocks(linear, old), _blocks(linear, new)).norm())
    first, second = (KroneckerTangent(network, linear.layers[0], x) for x in (old, new))
    return float((first.features @ second.features.T).norm() * first.outputs.shape[1] ** 0.5)
