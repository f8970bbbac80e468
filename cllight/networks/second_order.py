"""Convolution and batch norm whose second derivatives cost no more than their arithmetic.

PyTorch differentiates a convolution's backward pass by swapping batch and channels, which makes image-sized kernels,
and batch norm's by some forty passes over the activations.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from cllight.networks.calls import Call, Geometry, handling
from cllight.networks.intercept import Intercept

X, WEIGHT, OUTPUT = range(3)


class _ConvolutionPartial(torch.autograd.Function):
    """One partial derivative of T(x, W, δ) = ⟨δ, conv(x, W)⟩.

    T is linear in each argument, so the derivatives of a partial are again partials. The argument in position
    ``wanted`` gives only its shape.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, delta: Tensor, wanted: int, geometry: Geometry) -> Tensor:
        ctx.save_for_backward(*(None if index == wanted else each for index, each in enumerate((x, weight, delta))))
        ctx.wanted, ctx.geometry = wanted, geometry
        if wanted == OUTPUT:
            return F.conv2d(x, weight, None, *geometry)
        mask = (wanted == X, wanted == WEIGHT, False)
        return torch.ops.aten.convolution_backward(
            delta, x, weight, None, *geometry[:3], False, (0, 0), geometry.groups, mask
        )[wanted]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        arguments = list(ctx.saved_tensors)
        arguments[ctx.wanted] = gradients[0]
        partials = [
            _partial(arguments, index, ctx.geometry) if ctx.needs_input_grad[index] else None for index in range(3)
        ]
        return (*partials, None, None)


def _partial(arguments: list[Tensor], wanted: int, geometry: Geometry) -> Tensor:
    arguments = [each.detach() if index == wanted else each for index, each in enumerate(arguments)]
    return _ConvolutionPartial.apply(*arguments, wanted, geometry)


def _convolve(call: Call) -> Tensor:
    if call.geometry is None:
        return call.run()
    device = call.x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else call.weight.dtype
    y = _partial([call.x.to(dtype), call.weight.to(dtype), call.x], OUTPUT, call.geometry)
    return y if call.bias is None else y + call.bias.to(dtype)[:, None, None]


def _norm_backward(delta: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inverse_std: Tensor) -> tuple[Tensor, ...]:
    """The gradient of x, Σδx̂ and Σδ."""
    return torch.ops.aten.native_batch_norm_backward(
        delta, x, scale, None, None, mean, inverse_std, True, 0.0, (True, True, True)
    )


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, *settings: Any) -> Tensor:
        y, mean, inverse_std = torch.native_batch_norm(x, scale, shift, *settings)
        ctx.save_for_backward(x, scale, mean, inverse_std)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return (*_BatchNormBackward.apply(gradients[0], *ctx.saved_tensors), None, None, None, None, None)


class _BatchNormBackward(torch.autograd.Function):
    """dx = γ/σ · (δ − mean δ − x̂ mean δx̂), which is a symmetric linear map of δ."""

    @staticmethod
    def forward(ctx: Any, delta: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inverse_std: Tensor) -> Any:
        ctx.set_materialize_grads(False)
        dx, delta_hat, delta_sum = _norm_backward(delta, x, scale, mean, inverse_std)
        ctx.save_for_backward(delta, x, scale, mean, inverse_std, delta_hat, delta_sum)
        return dx, delta_hat, delta_sum

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        delta, x, scale, mean, inverse_std, delta_hat, delta_sum = ctx.saved_tensors
        u, of_scale, of_shift = gradients
        u = torch.zeros_like(x) if u is None else u
        count = x.numel() / len(scale)

        def spread(per_channel: Tensor) -> Tensor:
            return per_channel.view(-1, *[1] * (x.ndim - 2)).to(x.dtype)

        of_delta, u_hat, u_sum = _norm_backward(u, x, scale, mean, inverse_std)
        # With a zero mean and unit σ the same kernel gives Σuδ without a temporary.
        u_delta = torch.ops.aten.native_batch_norm_backward(
            u, delta.contiguous(memory_format=_layout(u)), None, None, None,
            torch.zeros_like(mean), torch.ones_like(mean), True, 0.0, (False, True, False),
        )[1]  # fmt: skip
        inner = u_delta - (u_sum * delta_sum + u_hat * delta_hat) / count
        common = -scale * inverse_std.square() / count
        on_u, on_delta = common * delta_hat, common * u_hat
        on_hat = common * (inner - 2 * u_hat * delta_hat / count)
        if of_scale is not None:
            on_delta = on_delta + of_scale * inverse_std
            on_hat = on_hat - of_scale * inverse_std * delta_hat / count
            of_delta.addcmul_(x - spread(mean), spread(of_scale * inverse_std))
        if of_shift is not None:
            of_delta += spread(of_shift)
        on_x = on_hat * inverse_std
        constant = -(on_u * u_sum + on_delta * delta_sum) / count - on_x * mean
        of_x = (x * spread(on_x)).add_(spread(constant)).addcmul_(u, spread(on_u)).addcmul_(delta, spread(on_delta))
        return of_delta, of_x, inner * inverse_std, None, None


def _layout(tensor: Tensor) -> torch.memory_format:
    return torch.contiguous_format if tensor.ndim != 4 or tensor.is_contiguous() else torch.channels_last


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if not training or weight is None or bias is None:
        return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    return _BatchNorm.apply(input, weight, bias, running_mean, running_var, True, momentum, eps)


@contextmanager
def twice_differentiable() -> Iterator[None]:
    """Run a forward pass whose gradient will itself be differentiated. Fused attention cannot be."""
    with handling(_convolve), Intercept({F.batch_norm: _batch_norm}), sdpa_kernel(SDPBackend.MATH):
        yield
