"""DualPrompt's prompts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cllight.errors import require, require_positive
from cllight.internals import TakesSavedShapes
from cllight.networks.adapters.base import Changes
from cllight.networks.adapters.prompts import SMALL_RANGE, KeyedPrompts, Range, by_block, cosines, require_blocks


class DualPrefixes(KeyedPrompts, TakesSavedShapes):
    """A prefix that all tasks share, and an expert prefix with a key for each task.

    In training mode every image gets the present task's expert, and otherwise the one with the nearest key.
    """

    old_experts: Tensor
    old_keys: Tensor

    def __init__(
        self,
        shared_blocks: Sequence[int] = (0, 1),
        shared_length: int = 5,
        expert_blocks: Sequence[int] = (2, 3, 4),
        expert_length: int = 5,
        initial_range: Range = SMALL_RANGE,
    ) -> None:
        super().__init__(initial_range)
        require_positive(shared_length=shared_length, expert_length=expert_length)
        require(expert_blocks, "expert_blocks must name a block or more")
        self.shared_blocks, self.shared_length = tuple(shared_blocks), shared_length
        self.expert_blocks, self.expert_length = tuple(expert_blocks), expert_length

    def attach(self, model: Any, blocks: list[str]) -> None:
        require_blocks(len(blocks), shared_blocks=self.shared_blocks, expert_blocks=self.expert_blocks)
        width = model.embed_dim
        self.shared = self.drawn(len(self.shared_blocks), 2, self.shared_length, width) if self.shared_blocks else None
        self.expert = self.drawn(len(self.expert_blocks), 2, self.expert_length, width)
        self.key = self.drawn(1, width)
        self.register_buffer("old_experts", torch.empty(0, *self.expert.shape))
        self.register_buffer("old_keys", torch.empty(0, width))

    @property
    def experts(self) -> Tensor:
        return torch.cat([self.old_experts, self.expert[None]])

    @property
    def keys(self) -> Tensor:
        return torch.cat([self.old_keys, self.key])

    @torch.no_grad()
    def next_task(self) -> None:
        """The new expert starts where the last one ended, under a fresh key."""
        self.old_experts, self.old_keys = self.experts, self.keys
        self.key.copy_(self.drawn(*self.key.shape))

    def match(self, query: Tensor) -> Tensor:
        return cosines(query, self.key)[:, 0]

    def changes(self, query: Tensor | None) -> Changes:
        assert query is not None
        for_each_image = (query.shape[0], -1, -1, -1, -1)  # len() would fix an export's batch size
        if self.training:
            experts = self.expert.expand(for_each_image)
        else:
            experts = self.experts.index_select(0, cosines(query, self.keys).argmax(1))
        shared = {} if self.shared is None else by_block(self.shared_blocks, self.shared.expand(for_each_image))
        return Changes(prefixes=shared | by_block(self.expert_blocks, experts))
