"""CODA-Prompt's prompts."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.errors import require, require_positive
from cllight.internals import TakesSavedShapes
from cllight.networks.adapters.base import Changes
from cllight.networks.adapters.prompts import Prompts, by_block, require_blocks

LEAST_SQUARED_NORM = 1e-24  # as in F.normalize


class GrowingRows(TakesSavedShapes):
    """Blocks × rows × width. A task adds ``count`` rows, and only those are trained."""

    old: Tensor

    def __init__(self, blocks: int, count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("old", torch.empty(blocks, 0, width))
        self.new = nn.Parameter(torch.empty(blocks, count, width))
        self._draw()

    def forward(self) -> Tensor:
        return torch.cat([self.old, self.new], dim=1)

    @torch.no_grad()
    def grow(self) -> None:
        self.old = self()
        self._draw()

    @torch.no_grad()
    def _draw(self) -> None:
        """Random orthonormal rows, orthogonal to the old ones, or to as many of the latest as leave room."""
        _, count, width = self.new.shape
        rows = torch.cat([self.old.cpu().double(), torch.randn(self.new.shape, dtype=torch.float64)], dim=1)
        basis, triangle = torch.linalg.qr(rows[:, -width:].mT)
        signs = triangle.diagonal(dim1=1, dim2=2).sign()  # QR's own signs are not random
        self.new.copy_((basis.mT * signs[..., None])[:, -count:])


class PrefixComponents(Prompts):
    """A block's prefix is a sum of components, each weighted by the cosine between its key and the masked query."""

    def __init__(self, components: int = 10, length: int = 4, blocks: Sequence[int] = (0, 1, 2, 3, 4)) -> None:
        super().__init__()
        require_positive(components=components, length=length)
        require(blocks, "blocks must name a block or more")
        self.count, self.length, self.prefixed_blocks = components, length, tuple(blocks)

    def attach(self, model: Any, blocks: list[str]) -> None:
        require_blocks(len(blocks), blocks=self.prefixed_blocks)
        depth, width = len(self.prefixed_blocks), model.embed_dim
        require(self.count <= width, f"components is {self.count}, but only {width} keys can be orthogonal in this ViT")
        self.prefixes = GrowingRows(depth, self.count, 2 * self.length * width)
        self.keys, self.masks = GrowingRows(depth, self.count, width), GrowingRows(depth, self.count, width)

    def next_task(self) -> None:
        for rows in (self.prefixes, self.keys, self.masks):
            rows.grow()

    def changes(self, query: Tensor | None) -> Changes:
        assert query is not None
        masks, keys = self.masks(), F.normalize(self.keys(), dim=2)
        # Two products give the cosines, without a masked copy of the query for each component.
        dots = torch.einsum("nw,bcw->nbc", query, masks * keys)
        squared_norms = torch.einsum("nw,bcw->nbc", query.square(), masks.square())
        weights = dots * squared_norms.clamp_min(LEAST_SQUARED_NORM).rsqrt()
        prefixes = torch.einsum("nbc,bcp->nbp", weights, self.prefixes())
        return Changes(prefixes=by_block(self.prefixed_blocks, prefixes.unflatten(2, (2, self.length, -1))))

    def overlap(self) -> Tensor:
        """mean((XXᵀ − I)²), summed over the blocks and over X = prefixes, keys and masks."""
        grams = torch.cat([rows @ rows.mT for rows in (self.prefixes(), self.keys(), self.masks())])
        identity = torch.eye(grams.shape[1], dtype=grams.dtype, device=grams.device)
        return (grams - identity).square().mean((1, 2)).sum()
