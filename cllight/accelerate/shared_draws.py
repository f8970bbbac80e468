"""Random layers that draw for the global batch, of which each rank takes its rows.

The ranks then see the masks that one rank would, and their generators stay in step for whatever is drawn next. A draw
counts as one for each example if its first dimension is a multiple of the rank's rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cllight.distributed import Shard


def _padded(shard: Shard, part: Tensor) -> Tensor:
    """``part`` at its place among zeros. The layout is kept, since it decides the order of the draws."""
    whole = torch.empty_permuted(shard.whole_shape(part), part.dim_order(), dtype=part.dtype, device=part.device)
    shard.take(whole.zero_()).copy_(part)
    return whole


def _elementwise(shard: Shard, function: Callable[..., Tensor], input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if not shard.divides(input) or not kwargs.get("training", True) or kwargs.get("p") == 0:
        return function(input, *args, **kwargs)
    part = shard.take(function(_padded(shard, input), *args, **kwargs))
    return input.copy_(part) if function.__name__.endswith("_") or kwargs.get("inplace") else part


def _factory(shard: Shard, function: Callable[..., Tensor], *size: Any, **kwargs: Any) -> Tensor:
    blank = torch.empty(*(size or [kwargs.pop("size")]), device="meta")
    if not shard.divides(blank):
        return function(blank.shape, **kwargs)
    return shard.take(function(shard.whole_shape(blank), **kwargs))


def _attention(
    shard: Shard,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """Its dropout is out of reach inside one kernel, so that kernel runs at the global size."""
    if not dropout_p or not shard.divides(query):
        return F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, *args, **kwargs)
    if attn_mask is not None and attn_mask.ndim == query.ndim and len(attn_mask) == len(query):
        attn_mask = _padded(shard, attn_mask)
    query, key, value = (_padded(shard, part) for part in (query, key, value))
    return shard.take(F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, *args, **kwargs))


def _multi_head_attention(shard: Shard, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
    """``nn.MultiheadAttention``, whose examples lie along the second dimension."""
    dropout = args[10] if kwargs.get("training") else 0
    if not dropout or args[0].ndim != 3 or kwargs.get("key_padding_mask") is not None:
        return F.multi_head_attention_forward(*args, **kwargs)
    inputs: Any = [_padded(shard, part.transpose(0, 1)).transpose(0, 1) for part in args[:3]]
    output, weights = F.multi_head_attention_forward(*inputs, *args[3:], **kwargs)
    return shard.take(output.transpose(0, 1)).transpose(0, 1), None if weights is None else shard.take(weights)


ELEMENTWISE = (
    *(F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout),
    *(Tensor.bernoulli_, Tensor.uniform_, Tensor.normal_, Tensor.bernoulli),
    *(torch.bernoulli, torch.rand_like, torch.randn_like),
)


def shared_draws(shard: Shard) -> dict[Any, Callable[..., Any]]:
    """Replacements for torch's random functions."""
    return {
        **{function: partial(_elementwise, shard, function) for function in ELEMENTWISE},
        **{function: partial(_factory, shard, function) for function in (torch.rand, torch.randn)},
        F.scaled_dot_product_attention: partial(_attention, shard),
        F.multi_head_attention_forward: partial(_multi_head_attention, shard),
    }
