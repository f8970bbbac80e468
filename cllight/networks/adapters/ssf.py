"""SSF (Lian et al., 2022): a scale and a shift for each channel that leaves a layer."""

from typing import Any

import torch
from torch import Tensor, nn

from cllight.networks.adapters.base import Adapter

SPREAD = 0.02  # of the first scales around 1, and the first shifts around 0


class ScaleAndShift(nn.Module):
    def __init__(self, name: str, channels: int) -> None:
        super().__init__()
        self.name = name
        self.scale = nn.Parameter(1 + SPREAD * torch.randn(channels))
        self.shift = nn.Parameter(SPREAD * torch.randn(channels))

    def after(self, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        """The layer's forward hook."""
        return torch.addcmul(self.shift, output, self.scale)


class SSF(Adapter):
    """For a ViT. It follows each linear layer and layer norm of the last blocks, and the final norm.

    Args:
        blocks: How many of the last blocks get it; null is all.
    """

    needs_vit = True

    def attach(self, model: Any, blocks: list[str]) -> None:
        inside = tuple(f"{name}." for name in (*blocks, "norm"))
        self.branches = nn.ModuleList()
        for name, layer in model.named_modules():
            if isinstance(layer, nn.Linear | nn.LayerNorm) and f"{name}.".startswith(inside):
                branch = ScaleAndShift(name, len(layer.weight))
                layer.register_forward_hook(branch.after)
                self.branches.append(branch)
