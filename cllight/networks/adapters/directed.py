"""SD-LoRA's adapter: a low-rank direction for each task, with a magnitude that all layers share."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.networks.adapters.lora import LoRA, LowRank

STARTING_MAGNITUDE = 0.8


class Directions(LowRank):
    """The present task's update, and those of the old tasks with both factors at unit Frobenius norm."""

    owner: "DirectedLoRA"
    old_down: Tensor  # tasks · rank × inputs
    old_up: Tensor  # outputs × tasks · rank

    def __init__(self, owner: "DirectedLoRA", name: str, layer: nn.Linear, outputs: slice) -> None:
        super().__init__(name, layer, outputs, owner.rank)
        vars(self)["owner"] = owner  # no submodule, or each would hold the other
        self.register_buffer("old_down", torch.zeros(0, layer.in_features))
        self.register_buffer("old_up", torch.zeros(len(self.up.weight), 0))

    def forward(self, x: Tensor) -> Tensor:
        update = self.up(self.owner.magnitude * self.down(x))
        if self.owner.old_magnitudes is None:
            return update
        magnitudes = self.owner.old_magnitudes[:, None].expand(-1, len(self.down.weight)).flatten()
        return update + F.linear(magnitudes * F.linear(x, self.old_down), self.old_up)

    @torch.no_grad()
    def retire(self) -> None:
        down, up = (
            F.normalize(weight.flatten(), dim=0).view_as(weight) for weight in (self.down.weight, self.up.weight)
        )
        self.old_down, self.old_up = torch.cat([self.old_down, down]), torch.cat([self.old_up, up], dim=1)
        self.reset()


class DirectedLoRA(LoRA):
    """On the queries and values of the last ``blocks``."""

    old_magnitudes: nn.Parameter | None

    def __init__(self, rank: int = 10, blocks: int | None = 4) -> None:
        super().__init__(rank, blocks, layers=["attn.qkv:q", "attn.qkv:v"])
        self.magnitude = nn.Parameter(torch.tensor(STARTING_MAGNITUDE))
        self.register_parameter("old_magnitudes", None)

    def make_branch(self, name: str, layer: Any, outputs: slice) -> nn.Module:
        return Directions(self, name, layer, outputs)

    @torch.no_grad()
    def next_task(self) -> None:
        """The present update becomes a fixed direction, and every magnitude starts again."""
        for branch in self.branches:
            assert isinstance(branch, Directions)
            branch.retire()
        tasks = 1 if self.old_magnitudes is None else len(self.old_magnitudes) + 1
        self.old_magnitudes = nn.Parameter(self.magnitude.fill_(STARTING_MAGNITUDE).repeat(tasks))
