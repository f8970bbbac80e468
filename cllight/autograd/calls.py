"""A network's linear maps and 2-D convolutions, as one kind of call that handlers can watch or reroute."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cllight.autograd.intercept import Intercept

Pair = tuple[int, int]
Handler = Callable[["Call"], Tensor]

CHANNEL_BLOCK = 16  # oneDNN's under AVX-512; it is 8 under AVX2


class Geometry(NamedTuple):
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int


def has_unsafe_stride(weight: Tensor, stride: tuple[int, ...]) -> bool:
    """For a strided 1×1 channels-last convolution of few channels, oneDNN's weight gradient overruns its workspace."""
    return stride != (1, 1) and weight.shape[1] < CHANNEL_BLOCK and weight.shape[2:] == (1, 1)


class Call(NamedTuple):
    """y = Wx + b. A handler returns ``call.run()``, perhaps after ``_replace``, or computes y itself."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    geometry: Geometry | None  # None for a linear layer
    handlers: tuple[Handler, ...]  # those yet to see this call
    bias_input: Tensor | None = None  # a column that multiplies the bias, where that is not 1

    def run(self) -> Tensor:
        if self.handlers:
            return self.handlers[0](self._replace(handlers=self.handlers[1:]))
        if self.geometry is not None:
            x, geometry = self.safe_convolution()
            return F.conv2d(x, self.weight, self.bias, *geometry)
        if self.bias is None or self.bias_input is None:
            return F.linear(self.x, self.weight, self.bias)
        return F.linear(self.x, self.weight) + self.bias_input * self.bias

    def safe_convolution(self) -> tuple[Tensor, Geometry]:
        """The input and geometry to hand to torch. Where a stride is unsafe, the input is subsampled instead."""
        assert self.geometry
        if not (has_unsafe_stride(self.weight, self.geometry.stride) and self.x.is_cpu):
            return self.x, self.geometry
        (down, across), (top, left) = self.geometry[:2]
        x = F.pad(self.x, (left, left, top, top)) if top or left else self.x
        return x[..., ::down, ::across], self.geometry._replace(stride=(1, 1), padding=(0, 0))

    @property
    def map_size(self) -> tuple[int, ...]:
        """The height and width of a convolution's output."""
        assert self.geometry
        axes = zip(self.x.shape[2:], self.weight.shape[2:], *self.geometry[:3], strict=True)
        return tuple((size + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for size, kernel, step, pad, gap in axes)

    @property
    def vectors(self) -> int:
        """How many input vectors W is applied to."""
        if self.geometry is None:
            return self.x.shape[:-1].numel()
        return len(self.x) * math.prod(self.map_size)

    @property
    def narrow(self) -> bool:
        """Whether W is one matrix in memory with more rows than input vectors, so that work is cheaper on those."""
        one_matrix = self.geometry is None or (
            self.geometry.groups == 1 and self.weight.is_contiguous(memory_format=torch.channels_last)
        )
        return one_matrix and self.vectors < len(self.weight)

    def as_output(self, rows: Tensor) -> Tensor:
        """W's products with each input vector, in the shape that the call returns."""
        if self.geometry is None:
            return rows.view(*self.x.shape[:-1], -1)
        return rows.view(len(self.x), *self.map_size, -1).movedim(-1, 1)

    def patches(self, disjoint: bool = False) -> Tensor:
        """The vectors W is applied to: examples × groups × positions × d, entries in (row, column, channel) order.

        ``disjoint`` keeps only patches that do not overlap.
        """
        if self.geometry is None:
            return self.x.reshape(len(self.x), 1, -1, self.x.shape[-1])
        stride, padding, dilation, groups = self.geometry
        windows = F.pad(self.x, (padding[1], padding[1], padding[0], padding[0]))
        for axis, size in enumerate(self.weight.shape[2:]):
            span = dilation[axis] * (size - 1) + 1
            step = -(-span // stride[axis]) * stride[axis] if disjoint else stride[axis]
            windows = windows.unfold(2 + axis, span, step)[..., :: dilation[axis]]
        windows = windows.unflatten(1, (groups, -1)).permute(0, 1, 3, 4, 5, 6, 2)
        return windows.reshape(len(self.x), groups, -1, self.weight[0].numel())

    def by_position(self, y: Tensor) -> Tensor:
        """A tensor shaped like the output, as examples × groups × positions × outputs of a group."""
        if self.geometry is None:
            return y.reshape(len(y), 1, -1, y.shape[-1])
        return y.flatten(2).unflatten(1, (self.geometry.groups, -1)).mT


_handlers: ContextVar[tuple[Handler, ...]] = ContextVar("handlers", default=())


def _pair(value: Any) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return Call(input, weight, bias, None, _handlers.get()).run()


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if padding == "same":
        height, width = (step * (size - 1) for step, size in zip(_pair(dilation), weight.shape[2:], strict=True))
        input = F.pad(input, (width // 2, width - width // 2, height // 2, height - height // 2))
    geometry = Geometry(_pair(stride), _pair(0 if isinstance(padding, str) else padding), _pair(dilation), groups)
    return Call(input, weight, bias, geometry, _handlers.get()).run()


def calls_are_watched() -> bool:
    return bool(_handlers.get())


@contextmanager
def handling(*handlers: Handler) -> Iterator[None]:
    """Pass each call through ``handlers``, in order and after those of enclosing contexts."""
    outer = _handlers.get()
    token = _handlers.set((*outer, *handlers))
    try:
        with Intercept({F.linear: _linear, torch.conv2d: _conv2d}) if handlers and not outer else nullcontext():
            yield
    finally:
        _handlers.reset(token)
