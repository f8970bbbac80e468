"""A narrow MLP beside each block's own."""

from typing import Any

from torch import Tensor, nn

from cllight.errors import require, require_positive
from cllight.networks.adapters.base import Adapter, Changes, block_numbers


class Bottleneck(nn.Module):
    """scale · up(dropout(relu(down(x)))), which starts at zero."""

    def __init__(self, features: int, width: int, scale: float, dropout: float) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(features, width), nn.Linear(width, features)
        self.dropout, self.scale = nn.Dropout(dropout), scale
        for parameter in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * self.up(self.dropout(self.down(x).relu()))


class ParallelAdapter(Adapter):
    """AdaptFormer's adapter for a ViT. It reads the stream after attention, and adds to the block's output.

    Args:
        width: Of its hidden layer.
        blocks: How many of the last blocks get one; null is all.
        scale: A fixed factor on its output.
        dropout: The share of the hidden layer that is dropped in training.
    """

    needs_vit = True

    def __init__(self, width: int = 64, blocks: int | None = None, scale: float = 0.1, dropout: float = 0.1) -> None:
        super().__init__(blocks)
        require_positive(width=width, scale=scale)
        require(0 <= dropout < 1, f"an adapter's dropout is a share from 0 to below 1, not {dropout}")
        self.width, self.scale, self.dropout = width, scale, dropout

    def attach(self, model: Any, blocks: list[str]) -> None:
        self.numbers = block_numbers(blocks)
        self.branches = nn.ModuleList(Bottleneck(model.embed_dim, self.width, self.scale, self.dropout) for _ in blocks)

    def changes(self, query: Tensor | None) -> Changes:
        return Changes(beside_mlp=dict(zip(self.numbers, self.branches, strict=True)))
