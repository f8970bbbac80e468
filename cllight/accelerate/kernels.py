"""The kernels that a pass through the network may use."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from cllight.accelerate import winograd
from cllight.accelerate.batch_norm import fast_batch_norm
from cllight.accelerate.second_order import twice_differentiable
from cllight.autograd.calls import handling


class StockKernels:
    """Torch's own."""

    def for_pass(self, x: Tensor, plain: bool, second_order: bool) -> list[AbstractContextManager[Any]]:
        """The contexts to run the network in. A ``plain`` pass may be watched or transformed, so it keeps its calls."""
        return [sdpa_kernel(SDPBackend.MATH)] if second_order else []  # fused attention has no second derivative


class FastKernels(StockKernels):
    """cllight's, wherever they are faster for a network with these weights."""

    def __init__(self, weights: Iterable[Tensor], has_batch_norm: bool) -> None:
        self.has_heavy_convolutions, self.has_batch_norm = any(map(winograd.is_heavy, weights)), has_batch_norm

    def for_pass(self, x: Tensor, plain: bool, second_order: bool) -> list[AbstractContextManager[Any]]:
        contexts: list[AbstractContextManager[Any]] = []
        on_cpu = not plain and x.is_cpu
        if on_cpu and self.has_heavy_convolutions:
            contexts.append(handling(winograd.where_faster))
        if second_order:
            contexts.append(twice_differentiable())
        elif on_cpu and self.has_batch_norm:
            contexts.append(fast_batch_norm())
        return contexts
