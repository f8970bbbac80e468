"""A partly trained backbone's pass, in two parts: below its first trained block, and from there on."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from cllight.autograd.calls import calls_are_watched
from cllight.networks.adapters.base import Adapter, Changes, block_numbers
from cllight.networks.chain import find_chain
from cllight.networks.pretrained import Pretrained
from cllight.networks.readout import collecting
from cllight.networks.trunk import Below, RowCache, Split, Trunk
from cllight.networks.vit import ViTSplit, is_plain_vit


class TwoParts:
    """``first`` names the first trained module. A model that cannot be split there has everything above."""

    def __init__(self, pretrained: Pretrained, adapter: Adapter | None, first: str) -> None:
        self.pretrained, self.adapter = pretrained, adapter
        self.needs_query = bool(adapter is not None and adapter.needs_query)
        images = torch.rand(3, 3, *pretrained.preprocessing.size, generator=torch.Generator().manual_seed(0))
        self.split = self._find_split(first, images)
        self.trunk: Trunk | None = None
        with torch.enable_grad():
            blank = self._run_below(images[:1])
        if blank.rows().requires_grad:  # something that is trained lies below, so nothing can be remembered
            return
        if self.split:
            taps = pretrained.readout and pretrained.readout.taps
            description = repr(
                (pretrained.description, pretrained.preprocessing, bool(pretrained.framing), taps, first)
            )
            self.trunk = Trunk(pretrained.model, self.split, f"{description} {self.needs_query}", blank)

    def _find_split(self, first: str, images: Tensor) -> Split | None:
        model = self.pretrained.model
        if is_plain_vit(model) and first.startswith("blocks."):
            return ViTSplit(model, block_numbers([first])[0])
        return find_chain(model, first, images)

    def features(self, x: Tensor, cache: RowCache | None) -> Tensor:
        below = self._cached(x, cache)
        if below is None and isinstance(self.split, ViTSplit):
            below = self._run_below(x)
        return self.pretrained(x) if below is None else self.above(below)

    def below(self, x: Tensor, cache: RowCache | None) -> Below:
        return self._cached(x, cache) or self._run_below(x)

    def above(self, below: Below) -> Tensor:
        pretrained = self.pretrained
        if not self.split:
            return pretrained(below.activations)
        changes = Changes() if self.adapter is None else self.adapter.changes(below.query)
        may_mix_tokens = self.adapter is not None and not self.adapter.is_bundled
        needs_every_token = not pretrained.fast or may_mix_tokens or calls_are_watched()  # as for a layer's basis
        with self._collecting() as outputs:
            own = self.split.upper(pretrained.model, below.activations, changes, needs_every_token).flatten(1)
        if not pretrained.readout:
            return own
        pooled = below.groups | pretrained.readout.pooled(pretrained.model, outputs)
        return torch.cat(pretrained.readout.joined(own, pooled), dim=1)

    def _cached(self, x: Tensor, cache: RowCache | None) -> Below | None:
        return self.trunk.cached(cache, x, self._run_below) if cache and self.trunk else None

    def _run_below(self, x: Tensor) -> Below:
        pretrained, model = self.pretrained, self.pretrained.model
        if not self.split:
            return Below(x, {}, None)
        with self._collecting() as outputs:
            activations = self.split.lower(model, pretrained.prepared(x))
        groups = pretrained.readout.pooled(model, outputs) if pretrained.readout else {}
        query = self.split.upper(model, activations, Changes(), not pretrained.fast) if self.needs_query else None
        return Below(activations, groups, query)

    def _collecting(self) -> AbstractContextManager[dict[Any, Any]]:
        return collecting() if self.pretrained.readout else nullcontext({})
