"""LoRA written into its layers' weights for good, so that a pass costs what the published model's does."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from cllight.attributes import setting
from cllight.errors import CllightError
from cllight.internals import remove_forward_hooks
from cllight.networks.adapters.lora import LoRA, LowRank

TOLERANCE = 1e-4  # of the largest output


@torch.no_grad()
def fold_into_weights(lora: LoRA, backbone: nn.Module) -> None:
    """The adapter cannot train afterwards. A branch that no weight can stand for stays as it is."""
    with setting(backbone.modules(), training=False):
        folded = [branch for branch in lora.branches if isinstance(branch, LowRank) and _fold(branch)]
    for layer in {branch.layer for branch in folded}:
        remove_forward_hooks(layer, lambda hook: getattr(hook, "branch", None) in folded)
    lora.branches = nn.ModuleList(branch for branch in lora.branches if branch not in folded)


def _fold(branch: LowRank) -> bool:
    if type(branch) is LowRank:
        with suppress(CllightError):  # a layer that standardises its weight
            branch.merge()
            return True
    elif isinstance(branch.layer, nn.Linear) and (update := _as_matrix(branch)) is not None:
        branch.layer.weight[branch.outputs] += update
        return True
    return False


def _as_matrix(branch: LowRank) -> Tensor | None:
    """Read off its outputs, since a subclass may add terms of its own. None unless they are linear."""
    weight = branch.layer.weight
    matrix = branch(torch.eye(weight.shape[1]).to(weight))
    probes = torch.randn(4, weight.shape[1], generator=torch.Generator().manual_seed(0)).to(weight)
    outputs = branch(probes)
    return matrix.T if (probes @ matrix - outputs).abs().max() <= TOLERANCE * outputs.abs().max() else None
