"""Per-example gradients, a layer at a time and in factors where a layer allows it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from cllight.autograd.calls import Call, handling
from cllight.autograd.layers import Layer, by_weight

CACHED_VALUES = 2**18


@dataclass(frozen=True)
class Block:
    """The Jacobian's columns for one layer or one other parameter. Its rows are n examples × c outputs.

    Where a layer sees one vector an example, row (i, c) is the outer product of ``deltas[i, c]`` and ``inputs[i]``.
    Otherwise ``deltas`` holds the whole flattened gradients and ``inputs`` is a column of ones.
    """

    owner: Layer | Tensor
    deltas: Tensor  # n×c×m
    inputs: Tensor  # n×d

    def kernel(self, other: "Block") -> Tensor:
        """J Jᵀ between two sets of examples, n×c×n′×c′."""
        products = self.deltas.flatten(0, 1) @ other.deltas.flatten(0, 1).T
        products = products.view(*self.deltas.shape[:2], *other.deltas.shape[:2])
        return products.mul_((self.inputs @ other.inputs.T)[:, None, :, None])

    def push(self, direction: Tensor) -> Tensor:
        """J v, n×c, for a change v of the owner in the order of ``pull``."""
        direction = direction.reshape(self.deltas.shape[2], -1)
        if self.inputs.shape[1] == 1:
            return (self.deltas @ direction)[..., 0] * self.inputs
        return (self.deltas @ (self.inputs @ direction.T)[:, :, None])[..., 0]

    def pull(self, coefficients: Tensor) -> Tensor:
        """Jᵀ a for n×c coefficients, as a layer's matrix or in a parameter's shape."""
        if self.inputs.shape[1] == 1:
            return self._shaped((coefficients * self.inputs).flatten() @ self.deltas.flatten(0, 1))
        return self._shaped((coefficients[:, None] @ self.deltas)[:, 0].T @ self.inputs)

    def squares(self) -> Tensor:
        """The sum over rows of each entry's square, shaped like ``pull``."""
        return self._shaped(self.deltas.square().sum(1).T @ self.inputs.square())

    def column_squares(self) -> Tensor:
        """``squares``, summed over the layer's rows."""
        if self.inputs.shape[1] == 1:
            return self.squares().sum(0)
        return self.deltas.square().sum((1, 2)) @ self.inputs.square()

    def _shaped(self, values: Tensor) -> Tensor:
        return values.view(-1, self.owner.width) if isinstance(self.owner, Layer) else values.view(self.owner.shape)


@dataclass(frozen=True)
class Positions:
    """A layer that sees many vectors an example: each gradient is a sum of outer products, here not yet formed."""

    owner: Layer
    deltas: Tensor  # n×c×groups×positions×m
    inputs: Tensor  # n×groups×positions×d

    def block(self) -> Block:
        gradients = self.deltas.mT @ self.inputs[:, None]
        return Block(self.owner, gradients.flatten(2), self.inputs.new_ones(len(self.inputs), 1))

    def squares(self) -> Tensor:
        """As ``Block.squares``, a few examples at a time so that their gradients stay in a CPU's cache."""
        size = max(1, CACHED_VALUES // self.owner.weight.numel()) if self.inputs.is_cpu else len(self.inputs)
        parts = zip(self.deltas.split(size), self.inputs.split(size), strict=True)
        gradients = (deltas.mT @ inputs[:, None] for deltas, inputs in parts)
        total = next(gradients).square_()
        for gradient in gradients:
            total[: len(gradient)].addcmul_(gradient, gradient)
        return total.sum((0, 1)).view(-1, self.owner.width)

    def column_squares(self) -> Tensor:
        """With few positions, the diagonal of Xᵀ(δδᵀ)X is less work than G = δᵀX."""
        (positions, outputs), width = self.deltas.shape[-2:], self.owner.width
        if positions * (outputs + width) > outputs * width:
            return self.squares().sum(0)
        overlaps = (self.deltas @ self.deltas.mT).sum(1)
        return (overlaps @ self.inputs).mul_(self.inputs).sum((0, 1, 2)).clamp_min(0)


def jacobian_blocks(
    network: nn.Module,
    x: Tensor,
    layers: Sequence[Layer],
    others: Sequence[Tensor] = (),
    cotangents: Callable[[Tensor], Tensor] | None = None,
) -> Iterator[Block]:
    """``jacobian_parts``, with every part as a block."""
    for part in jacobian_parts(network, x, layers, others, cotangents):
        yield part.block() if isinstance(part, Positions) else part


def jacobian_parts(
    network: nn.Module,
    x: Tensor,
    layers: Sequence[Layer],
    others: Sequence[Tensor] = (),
    cotangents: Callable[[Tensor], Tensor] | None = None,
) -> Iterator[Block | Positions]:
    """The Jacobian of ``network(x)`` for ``layers`` and the ``others`` parameters, one part at a time.

    ``cotangents`` maps the n×C outputs to the n×c×C combinations of them to differentiate; by default all C outputs.
    Examples must not interact, so batch norm has to be on stored statistics.
    """
    wanted = by_weight(layers)
    calls: list[tuple[Layer, Call, Tensor]] = []

    def watch(call: Call) -> Tensor:
        y = call.run()
        if call.weight not in wanted:
            return y
        nudge = y.new_zeros(()).expand(y.shape).requires_grad_()
        calls.append((wanted[call.weight], call._replace(x=call.x.detach()), nudge))
        return y + nudge

    with torch.enable_grad(), handling(watch):
        outputs = network(x)
    count, width = outputs.shape
    every_output = torch.eye(width, dtype=outputs.dtype, device=outputs.device).expand(count, -1, -1)
    weights = cotangents(outputs.detach()) if cotangents else every_output
    nudges = [nudge for *_, nudge in calls]
    sensitivities = [
        torch.autograd.grad(outputs, nudges, weight, retain_graph=True, materialize_grads=True) if nudges else ()
        for weight in weights.unbind(1)
    ]
    del outputs
    others = list(others)
    for layer in layers:
        own = [index for index, (owner, *_) in enumerate(calls) if owner is layer]
        if not own or any(len(calls[index][1].x) != count or calls[index][1].x.ndim == 1 for index in own):
            others += layer.parameters  # its first dimension is not the examples
            continue
        inputs = _joined([layer.inputs(calls[index][1]) for index in own])
        deltas = torch.stack(
            [_joined([calls[index][1].by_position(by_call[index]) for index in own]) for by_call in sensitivities], 1
        )
        if inputs.shape[1:3] == (1, 1):
            yield Block(layer, deltas.flatten(2), inputs.flatten(1))
        else:
            yield Positions(layer, deltas, inputs)
    if others:
        yield from _blocks_by_vmap(network, x, others, weights, layers)


def _joined(calls: list[Tensor]) -> Tensor:
    return calls[0] if len(calls) == 1 else torch.cat(calls, dim=2)


def _blocks_by_vmap(
    network: nn.Module, x: Tensor, parameters: Sequence[Tensor], weights: Tensor, layers: Sequence[Layer]
) -> Iterator[Block]:
    names: dict[Tensor, str] = {parameter: name for name, parameter in network.named_parameters()}

    def combined(values: dict[str, Tensor], example: Tensor, weight: Tensor) -> Tensor:
        return weight @ functional_call(network, values, (example[None],))[0]

    values = {names[parameter]: parameter.detach() for parameter in parameters}
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
        by_name = vmap(jacrev(combined), in_dims=(None, 0, 0))(values, x, weights)
    gradients = {parameter: by_name[names[parameter]] for parameter in parameters}
    ones = weights.new_ones(len(x), 1)
    for layer in layers:
        if layer.weight in gradients:
            matrices = vmap(vmap(layer.join))(*(gradients.pop(parameter) for parameter in layer.parameters))
            yield Block(layer, matrices.flatten(2), ones)
    for parameter, gradient in gradients.items():
        yield Block(parameter, gradient.reshape(*weights.shape[:2], -1), ones)
