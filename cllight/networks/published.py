"""Keep an adapted model's published weights out of checkpoints, but not any that a method has trained or edited."""

from collections.abc import Collection

import torch
from torch import Tensor, nn


class PublishedWeights:
    """Made while ``model`` is still as it was published."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.checksums = _checksums(model.state_dict())

    def changed(self, restored_otherwise: Collection[Tensor]) -> dict[str, Tensor]:
        state = self.model.state_dict(keep_vars=True)
        checksums, left_out = _checksums(state), set(restored_otherwise)
        return {
            name: tensor
            for name, tensor in state.items()
            if tensor.requires_grad or (checksums[name] != self.checksums.get(name) and tensor not in left_out)
        }


def _checksums(state: dict[str, Tensor]) -> dict[str, int]:
    """The sum of a tensor's bit patterns, which is the same on any device, in any layout and in float64."""
    sums = [tensor.detach().float().view(torch.int32).sum() for tensor in state.values()]
    return dict(zip(state, torch.stack(sums).tolist(), strict=True))
