"""Run a network on this rank's slice of a batch and get what one rank would get from all of it."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cllight.accelerate.shared_draws import shared_draws
from cllight.autograd.intercept import Intercept
from cllight.distributed import Shard, all_sum


def run_sharded(network: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    shard = Shard.of(len(batch))
    if shard is None:
        return network(batch)
    with shard.active(), Intercept({F.batch_norm: partial(_batch_norm, shard), **shared_draws(shard)}):
        part = network(shard.take(batch))
    return shard.gather(part)


def _batch_norm(
    shard: Shard,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Batch norm over all ranks. Stock ``SyncBatchNorm`` has no CPU path and no second derivative."""
    if not training:
        return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    x = input.movedim(1, -1).to(torch.promote_types(input.dtype, torch.float32))
    axes = tuple(range(x.ndim - 1))
    count = shard.whole_shape(x)[0] * x[0, ..., 0].numel()
    mean = all_sum(x.sum(axes)) / count
    centred = x - mean
    variance = all_sum(centred.square().sum(axes)) / count
    if running_mean is not None and running_var is not None and momentum:
        running_mean.data.lerp_(mean.detach(), momentum)
        running_var.data.lerp_(variance.detach() * count / (count - 1), momentum)
    y = centred * (variance + eps).rsqrt()
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).movedim(-1, 1).to(input.dtype)
