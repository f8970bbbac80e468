"""Methods that leave a ViT as it is, and train prompts for it and a head."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from cllight.data import Batch
from cllight.engine.phases import Terms
from cllight.errors import require_non_negative
from cllight.methods.adapters.base import AdapterMethod
from cllight.networks.adapters.dual_prefixes import DualPrefixes
from cllight.networks.adapters.prefix_components import PrefixComponents
from cllight.networks.adapters.prompt_pool import PromptPool
from cllight.networks.adapters.prompts import SMALL_RANGE, KeyedPrompts, Prompts, Range


class Prompting(AdapterMethod):
    """Its adapter is one of ``Prompts``, which is told of each new task."""

    def on_task_start(self) -> None:
        super().on_task_start()
        if self.task.index > 0:
            cast(Prompts, self.backbone.adapter).next_task()


class KeyedPrompting(Prompting):
    """Its loss also draws the keys of an image's prompts towards that image's query."""

    def __init__(self, pull: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_non_negative(pull=pull)
        self.pull = pull

    def loss(self, batch: Batch) -> Terms:
        outputs = self.model.run(self._logits_and_match, batch.x)
        logits, match = self.restrict(outputs[:, :-1], batch.task), outputs[:, -1]
        return {"task": self.task_loss_of(logits, batch), "keys": -self.pull * match.mean()}

    def _logits_and_match(self, x: Tensor) -> Tensor:
        below = self.backbone.below(self.net.normalised(x))
        assert below.query is not None
        match = cast(KeyedPrompts, self.backbone.adapter).match(below.query)
        return torch.column_stack([self.net.head(self.backbone.above(below)), match])


class L2P(KeyedPrompting):
    """Learning to prompt (Wang et al., 2022): each image takes some prompts from one pool, as further tokens.

    Args:
        prompts: How many the pool has.
        length: Tokens in a prompt.
        chosen: How many prompts an image takes.
        pull: The weight of the term that trains the keys.
        initial_range: Prompts and keys are drawn evenly from it.
    """

    def __init__(
        self,
        prompts: int = 10,
        length: int = 5,
        chosen: int = 5,
        pull: float = 0.5,
        initial_range: Range = SMALL_RANGE,
        **kwargs: Any,
    ) -> None:
        super().__init__(pull=pull, **kwargs)
        self.backbone.adapt(PromptPool(prompts, length, chosen, initial_range))


class DualPrompt(KeyedPrompting):
    """DualPrompt (Wang et al., 2022): a shared prefix in some blocks, and in others an expert prefix for each task.

    Args:
        shared_blocks: The blocks, from 0, that take the shared prefix.
        shared_length: Its keys in each block. It has as many values.
        expert_blocks: The blocks that take an expert.
        expert_length: An expert's keys in each block.
        pull: The weight of the term that trains a task's key.
        initial_range: Prefixes and keys are drawn evenly from it.
    """

    def __init__(
        self,
        shared_blocks: Sequence[int] = (0, 1),
        shared_length: int = 5,
        expert_blocks: Sequence[int] = (2, 3, 4),
        expert_length: int = 5,
        pull: float = 1.0,
        initial_range: Range = SMALL_RANGE,
        **kwargs: Any,
    ) -> None:
        super().__init__(pull=pull, **kwargs)
        self.backbone.adapt(DualPrefixes(shared_blocks, shared_length, expert_blocks, expert_length, initial_range))


class CODAPrompt(Prompting):
    """CODA-Prompt (Smith et al., 2023): an image's prefixes are weighted sums of components, and each task adds some.

    Args:
        components: How many a task adds to each block.
        length: A prefix's keys. It has as many values, and the paper's length counts both.
        blocks: The blocks, from 0, that take a prefix.
        orthogonality: The weight of the paper's penalty on components that overlap. The authors' code now has 0.
    """

    def __init__(
        self,
        components: int = 10,
        length: int = 4,
        blocks: Sequence[int] = (0, 1, 2, 3, 4),
        orthogonality: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_non_negative(orthogonality=orthogonality)
        self.orthogonality = orthogonality
        self.backbone.adapt(PrefixComponents(components, length, blocks))

    def loss(self, batch: Batch) -> Terms:
        terms = super().loss(batch)
        if self.orthogonality:
            terms["orthogonality"] = self.orthogonality * cast(PrefixComponents, self.backbone.adapter).overlap()
        return terms
