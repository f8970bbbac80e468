"""Exact dropout at a fraction of the stock cost on a CPU, with the same masks for any number of ranks."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cllight.distributed import active_shard
from cllight.networks.body import Optimised


def _draw_on_cpu(count: int, p: float, dtype: torch.dtype) -> Tensor:
    """One random byte an element drops it with probability ⌊256p⌋/256. Rare extra hits make that exactly p."""
    random = np.random.Generator(np.random.SFC64(int(torch.randint(2**62, ()))))
    threshold = int(256 * p)
    keep = random.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count] >= threshold
    # A Poisson number of uniform hits misses each element independently, with probability exp(−rate).
    rate = math.log((1 - threshold / 256) / (1 - p))
    keep[random.integers(count, size=random.poisson(rate * count))] = False
    return torch.from_numpy(keep.view(np.uint8)).to(dtype)


def draw_on_device(x: Tensor, p: float) -> Tensor:
    """At this rank's size: ``shared_draws`` widens torch's own draws to the global batch."""
    return x.new_empty(x.movedim(1, -1).shape).bernoulli_(1 - p).movedim(-1, 1)


def keep_mask(x: Tensor, p: float) -> Tensor:
    """Zeros with probability p and ones elsewhere, shaped like x and channels-last, drawn for the global batch."""
    if not x.is_cpu:
        return draw_on_device(x, p)
    shard = active_shard()
    rows, channels, *rest = shard.whole_shape(x) if shard else x.shape
    mask = _draw_on_cpu(rows * channels * math.prod(rest), p, x.dtype).view(rows, *rest, channels).movedim(-1, 1)
    return shard.take(mask) if shard else mask


class Activation(Optimised):
    """ReLU, dropout, then optionally 2×2 max-pooling, reordered so that most of the work follows the pooling.

    The mask is applied in place and unseen by autograd: ReLU passes gradient only to positive entries, and those were
    all kept. So the layer before must not need its output for its backward pass; linear layers and norms do not.
    """

    def __init__(self, dropout: float = 0.0, pool: bool = False) -> None:
        super().__init__()
        self.dropout, self.pool = dropout, pool

    def forward(self, x: Tensor) -> Tensor:
        dropping = self.training and self.dropout > 0
        if not self.fast:
            x = F.relu(x) * keep_mask(x, self.dropout) / (1 - self.dropout) if dropping else F.relu(x)
            return F.max_pool2d(x, 2) if self.pool else x
        if dropping:
            x.detach().mul_(keep_mask(x, self.dropout))
        x = F.relu(F.max_pool2d(x, 2) if self.pool else x)
        return x * (1 / (1 - self.dropout)) if dropping else x
