"""L2P's prompts."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from cllight.errors import require, require_positive
from cllight.networks.adapters.base import Changes
from cllight.networks.adapters.prompts import SMALL_RANGE, KeyedPrompts, Range, cosines


class PromptPool(KeyedPrompts):
    """One pool for all tasks. The prompts whose keys are nearest an image's query join its tokens."""

    def __init__(self, prompts: int = 10, length: int = 5, chosen: int = 5, initial_range: Range = SMALL_RANGE) -> None:
        super().__init__(initial_range)
        require_positive(prompts=prompts, length=length, chosen=chosen)
        require(chosen <= prompts, f"chosen is {chosen}, but the pool has only {prompts} prompts")
        self.size, self.length, self.chosen = prompts, length, chosen

    def attach(self, model: Any, blocks: list[str]) -> None:
        self.prompts = self.drawn(self.size, self.length, model.embed_dim)
        self.keys = self.drawn(self.size, model.embed_dim)

    def match(self, query: Tensor) -> Tensor:
        return cosines(query, self.keys).topk(self.chosen).values.sum(1)

    def changes(self, query: Tensor | None) -> Changes:
        assert query is not None
        nearest = cosines(query, self.keys).topk(self.chosen).indices
        # Plain indexing would add up a prompt's gradients in an order that varies with the threads.
        tokens = F.embedding(nearest, self.prompts.flatten(1)).unflatten(2, self.prompts.shape[1:])
        return Changes(tokens=tokens.flatten(1, 2), pools_tokens=True)
