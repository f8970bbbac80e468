"""Forward-mode derivatives where torch's own are missing, or multiply by the zero tangent of a frozen weight."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import make_dual, unpack_dual
from torch.nn.attention import SDPBackend, sdpa_kernel


def parts(value: Any) -> tuple[Any, Tensor | None]:
    """Its value at θ₀, and its tangent or None."""
    if isinstance(value, Tensor) and (dual := unpack_dual(value)).tangent is not None:
        return dual.primal, dual.tangent
    return value, None


def summed(value: Any) -> Any:
    start, tangent = parts(value)
    return start if tangent is None else start + tangent


def _have_tangents(*values: Any) -> bool:
    return any(parts(value)[1] is not None for value in values)


def _layer(
    apply: Callable[..., Tensor], input: Tensor, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    """A linear or convolutional layer: one product, and one more for each factor that has a tangent."""
    (x, dx), (w, dw), (b, db) = parts(input), parts(weight), parts(bias)
    pairs = [pair for pair in ((x, dw), (dx, w)) if pair[0] is not None and pair[1] is not None]
    if not pairs:
        return apply(input, weight, bias, *args, **kwargs)
    first, *other = (apply(*pair, added, *args, **kwargs) for pair, added in zip(pairs, (db, None), strict=False))
    return make_dual(apply(x, w, b, *args, **kwargs), sum(other, first))


def _attention(apply: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The fused kernels have no forward mode. They still serve below the first trained weight."""
    if not _have_tangents(*args, *kwargs.values()):
        return apply(*args, **kwargs)
    with sdpa_kernel(SDPBackend.MATH):
        return apply(*args, **kwargs)


def _detach(value: Tensor) -> Tensor:
    """It stops the gradient, and must not change the value by dropping the tangent."""
    start, tangent = parts(value)
    return start.detach() if tangent is None else make_dual(start.detach(), tangent.detach())


RULES: dict[Any, Callable[..., Any]] = {
    Tensor.detach: _detach,
    **{layer: partial(_layer, layer) for layer in (F.linear, torch.conv2d)},
    **{kind: partial(_attention, kind) for kind in (F.scaled_dot_product_attention, F.multi_head_attention_forward)},
}


class RunningStatistics:
    """Batch norm's stored statistics follow the weights, so they have tangents too.

    A buffer holds the sum of the two parts. The part at θ₀ is kept here, by the buffer's address, which views share.
    """

    def __init__(self) -> None:
        self.at_start: dict[int, tuple[Tensor, Tensor]] = {}

    def batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if not training and (running_mean is None or running_mean.data_ptr() not in self.at_start):
            return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
        x = input.movedim(1, -1)
        if training:
            axes, count = tuple(range(x.ndim - 1)), x[..., 0].numel()
            x = x - (mean := x.mean(axes))
            variance = x.square().mean(axes)
            self._update(running_mean, mean, momentum)
            self._update(running_var, variance * (count / max(count - 1, 1)), momentum)
        else:
            x, variance = x - self._stored(running_mean), self._stored(running_var)
        gain = (variance + eps).rsqrt()
        y = x * (gain if weight is None else gain * weight)
        return (y if bias is None else y + bias).movedim(-1, 1)

    @torch.no_grad()
    def _update(self, buffer: Tensor | None, measured: Tensor, momentum: float) -> None:
        if buffer is not None:
            _, start = self.at_start.setdefault(buffer.data_ptr(), (buffer, buffer.clone()))
            start.lerp_(parts(measured)[0], momentum)
            buffer.lerp_(summed(measured), momentum)

    def _stored(self, buffer: Tensor | None) -> Tensor:
        assert buffer is not None
        start = self.at_start[buffer.data_ptr()][1].clone()
        return make_dual(start, buffer - start)
