"""Keep a narrow layer's gradient as its two factors, G = δᵀX, and never multiply them out.

A projection then acts on the few rows of X, and the update is one ``addmm_``. The factors are differentiable, and a
second backward pass leaves its own outer products on the tape in the same way.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cllight.autograd.calls import Call
from cllight.autograd.layers import Layer, by_weight
from cllight.linalg import times_transposed


class Factors(NamedTuple):
    deltas: Tensor  # N×m
    rows: Tensor  # N×d

    def dense(self) -> Tensor:
        return self.deltas.T @ self.rows


class Tape:
    """A call handler. Backward passes through the narrow calls it handled leave their factors here."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self.layers = by_weight(layers)
        self.pairs: dict[Layer, list[Factors]] = {}

    def __call__(self, call: Call) -> Tensor:
        layer = self.layers.get(call.weight)
        if layer is None or not call.narrow or not torch.is_grad_enabled():
            return call.run()
        # These products are bound by reading W, so a cast to half precision would cost more than it saves.
        with torch.autocast(call.x.device.type, enabled=False):
            y = _TapedProduct.apply(layer.rows(call), layer.weight, layer, self, False)
        return call.as_output(y + call.bias if layer.bias is None and call.bias is not None else y)

    def drain(self) -> dict[Layer, Factors]:
        pairs, self.pairs = self.pairs, {}
        return {
            layer: parts[0] if len(parts) == 1 else Factors(*map(torch.cat, zip(*parts, strict=True)))
            for layer, parts in pairs.items()
        }


class _TapedProduct(torch.autograd.Function):
    """X[W b]ᵀ, or δ[W b] when transposed. Each is the other's derivative."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, weight: Tensor, layer: Layer, tape: Tape, transposed: bool) -> Tensor:
        ctx.save_for_backward(vectors)
        ctx.layer, ctx.tape, ctx.transposed = layer, tape, transposed
        weight = layer.flat_weight
        if layer.bias is None:
            return vectors @ weight if transposed else times_transposed(vectors, weight)
        if transposed:
            return torch.cat([vectors @ weight, vectors @ layer.bias[:, None]], dim=1)
        return times_transposed(vectors[:, :-1], weight).addr_(vectors[:, -1], layer.bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (vectors,), (gradient,), layer = ctx.saved_tensors, gradients, ctx.layer
        factors = Factors(vectors, gradient) if ctx.transposed else Factors(gradient, vectors)
        ctx.tape.pairs.setdefault(layer, []).append(factors)
        onward = None
        if ctx.needs_input_grad[0]:
            onward = _TapedProduct.apply(gradient, layer.weight, layer, ctx.tape, not ctx.transposed)
        return onward, None, None, None, None
