"""RanPAC (McDonnell et al., 2023) in full: its closed-form head, on a backbone that was adapted to the first task."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from cllight.data import Batch
from cllight.engine.phases import Phase, Train
from cllight.errors import require
from cllight.methods.adapters.base import AdapterMethod
from cllight.methods.closed_form.heads import RanPAC
from cllight.networks.adapters.parallel import ParallelAdapter
from cllight.networks.adapters.ssf import SSF
from cllight.networks.cosine import CosineHead


class AdaptedRanPAC(AdapterMethod, RanPAC):
    """The adapter trains under a cosine head with a learnt scale, which is not used again. Later tasks take no step.

    Args:
        adapter: ``parallel`` is a narrow MLP beside each block's own, and ``ssf`` scales and shifts each channel.
        blocks: How many of the last blocks are adapted; null is all.
    """

    adapts_first = True

    def __init__(self, adapter: Literal["parallel", "ssf"] = "parallel", blocks: int | None = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(adapter in ("parallel", "ssf"), f"adapter must be parallel or ssf, not {adapter}")
        self.backbone.adapt(SSF(blocks) if adapter == "ssf" else ParallelAdapter(blocks=blocks))

    def build(self) -> None:
        super().build()
        self.cosine = CosineHead(sum(self.backbone.pretrained.widths), self.net.head.out_features, scale=1.0)
        self.cosine_scale = nn.Parameter(torch.ones(()))

    def phases(self) -> list[Phase]:
        adapting = Train([*self.backbone.parameters(), self.cosine.weight, self.cosine_scale])
        return super().phases() if self.task.index > 0 else [adapting, *super().phases()]

    def logits(self, batch: Batch) -> Tensor:
        """A rule of its own also makes a learner hold photos out: no formula leaves one out of an adapter."""
        if not self.loop.training:
            return super().logits(batch)
        features = self.model.run(lambda x: self.backbone(self.net.normalised(x)), batch.x)
        return self.restrict(self.cosine_scale * self.cosine(features), batch.task)
