"""What the three kinds of prompt share."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.errors import require
from cllight.networks.adapters.base import Adapter

Range = tuple[float, float]
SMALL_RANGE = (0.0, 0.01)  # a key that starts small reaches its task's queries within a few steps


class Prompts(Adapter):
    """Trained vectors that enter a ViT. Each image gets its own by its query, the frozen model's output for it."""

    needs_query = True
    needs_vit = True

    def __init__(self) -> None:
        super().__init__(blocks=None)

    def next_task(self) -> None:
        """Before each task but the first. What it freezes goes into buffers, which no optimiser can move."""


class KeyedPrompts(Prompts):
    """Prompts that are chosen by keys. A choice has no gradient, so the keys need a term of their own in the loss."""

    def __init__(self, initial_range: Range) -> None:
        super().__init__()
        low, high = self.initial_range = initial_range
        require(-math.inf < low < high < math.inf, f"initial_range must rise, as [-1,1] does, not {[low, high]}")

    def match(self, query: Tensor) -> Tensor:
        """For each training image, the summed cosines between its query and the keys of its prompts."""
        raise NotImplementedError

    def drawn(self, *shape: int) -> nn.Parameter:
        return nn.Parameter(torch.empty(shape).uniform_(*self.initial_range))


def cosines(queries: Tensor, keys: Tensor) -> Tensor:
    """Queries × keys."""
    return F.normalize(queries, dim=1) @ F.normalize(keys, dim=1).T


def by_block(blocks: Sequence[int], prefixes: Tensor) -> dict[int, tuple[Tensor, Tensor]]:
    """From images × blocks × (keys, values) × length × width."""
    return {block: (prefixes[:, place, 0], prefixes[:, place, 1]) for place, block in enumerate(blocks)}


def require_blocks(depth: int, **options: Sequence[int]) -> None:
    chosen = [block for blocks in options.values() for block in blocks]
    require(
        len(set(chosen)) == len(chosen) and set(chosen) <= set(range(depth)),
        f"this ViT has blocks 0 to {depth - 1}, and each takes one prefix at most, "
        f"but {' and '.join(f'{name} is {list(blocks)}' for name, blocks in options.items())}",
    )
