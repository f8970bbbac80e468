"""A network linearised on some inputs: its outputs there, and products with its Jacobian J, by three exact routes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call, jvp, vjp
from torch.nn.attention import SDPBackend, sdpa_kernel

from cllight.attributes import setting
from cllight.autograd.calls import Call, handling
from cllight.autograd.layers import Layer, find_layers, record_calls, trainable
from cllight.errors import require
from cllight.internals import add_all_
from cllight.ntk.jacobian import Block, jacobian_blocks

Kernel = Literal["last_layer", "network"]
Route = Literal["kronecker", "layers", "matrix_free"]
Change = list[Tensor]  # of the parameters; its layout belongs to the route

CHUNK_VALUES = 2**19  # input values run through the network at a time
LARGEST_LAYER_ROUTE = 2**28  # values that the layers route may hold


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    with setting(network.modules(), training=False), sdpa_kernel(SDPBackend.MATH):
        yield


def chunks(x: Tensor) -> tuple[Tensor, ...]:
    return x.split(max(1, CHUNK_VALUES // x[0].numel()))


class Tangent:
    outputs: Tensor  # n×C

    def push(self, change: Change) -> Tensor:
        """J·change, n×C."""
        raise NotImplementedError

    def pull(self, coefficients: Tensor) -> Change:
        """Jᵀ·coefficients."""
        raise NotImplementedError


class KroneckerTangent(Tangent):
    """A linear head on features Φ, where K = ΦΦᵀ ⊗ I. Always in float64."""

    def __init__(self, network: nn.Module, head: Layer, x: Tensor) -> None:
        self.features = torch.empty(len(x), head.width, dtype=torch.float64, device=head.weight.device)
        outputs, start = [], 0

        def keep(call: Call) -> Tensor:
            if call.weight is head.weight:
                self.features[start : start + len(call.x)] = head.rows(call)
            return call.run()

        with torch.no_grad(), evaluating(network), handling(keep):
            for part in chunks(x):
                outputs.append(network(part))
                start += len(part)
        self.outputs = torch.cat(outputs).double()

    def push(self, change: Change) -> Tensor:
        return self.features @ change[0].T

    def pull(self, coefficients: Tensor) -> Change:
        return [coefficients.T @ self.features]


class LayerTangent(Tangent):
    """J a layer at a time: a linear layer's inputs and sensitivities, and a small convolution's own gradients."""

    def __init__(self, network: nn.Module, layers: list[Layer], x: Tensor) -> None:
        with torch.no_grad(), evaluating(network):
            self.outputs = network(x)
            blocks: dict[object, Block] = {block.owner: block for block in jacobian_blocks(network, x, layers)}
        self.blocks = [blocks[layer] for layer in layers]

    def push(self, change: Change) -> Tensor:
        return torch.stack([block.push(part) for block, part in zip(self.blocks, change, strict=True)]).sum(0)

    def pull(self, coefficients: Tensor) -> Change:
        return [block.pull(coefficients) for block in self.blocks]


class MatrixFreeTangent(Tangent):
    """Any network: one Jacobian-vector or vector-Jacobian product for each chunk of inputs."""

    def __init__(self, network: nn.Module, parameters: dict[str, Tensor], x: Tensor) -> None:
        self.network, self.names, self.parts = network, list(parameters), chunks(x)
        self.values = tuple(parameter.detach() for parameter in parameters.values())
        with torch.no_grad(), evaluating(network):
            self.outputs = torch.cat([network(part) for part in self.parts])

    def _on(self, part: Tensor) -> Callable[..., Tensor]:
        return lambda *values: functional_call(self.network, dict(zip(self.names, values, strict=True)), (part,))

    def push(self, change: Change) -> Tensor:
        with torch.no_grad(), evaluating(self.network):
            return torch.cat([jvp(self._on(part), self.values, tuple(change))[1] for part in self.parts])

    def pull(self, coefficients: Tensor) -> Change:
        total = [torch.zeros_like(value) for value in self.values]
        with torch.no_grad(), evaluating(self.network):
            for part, own in zip(self.parts, coefficients.split(len(self.parts[0])), strict=True):
                add_all_(total, vjp(self._on(part), *self.values)[1](own))
        return total


class Linearisation:
    """A network around its present weights. Dropout is off and batch norm is on its stored statistics.

    Args:
        network: Maps n inputs to n×C outputs.
        example: One or more inputs. Its length is that of the largest set that will be linearised.
        kernel: Of every trainable parameter, or of the last linear layer alone.
        route: By default the cheapest that applies.
    """

    def __init__(
        self, network: nn.Module, example: Tensor, kernel: Kernel = "network", route: Route | None = None
    ) -> None:
        self.network, self.parameters = network, trainable(network)
        require(self.parameters and len(example), "a linearisation needs trainable parameters and at least one input")
        sample = example[:2]
        with evaluating(network):
            self.layers = find_layers(self.parameters, lambda: network(sample))
            with torch.no_grad():
                outputs, calls = record_calls(lambda: network(sample))
                last = calls[-1].run() if calls else None
        require(outputs.ndim == 2, f"the network must return examples × outputs, not {tuple(outputs.shape)}")
        uses = {layer: [call for call in calls if call.weight is layer.weight] for layer in self.layers}
        single = [layer for layer, own in uses.items() if len(own) == 1 and own[0].x.shape[:-1] == (len(sample),)]
        heads = [
            layer for layer in single if uses[layer][0] is calls[-1] and last is not None and torch.equal(last, outputs)
        ]
        if kernel == "last_layer":
            require(heads, "the last-layer kernel needs a network that ends in a trainable linear layer")
            self.layers = heads
            self.parameters = {
                name: weight for name, weight in self.parameters.items() if weight in set(heads[0].parameters)
            }
        routes: list[Route] = ["matrix_free"]
        if sum(len(layer.parameters) for layer in self.layers) == len(self.parameters):
            sizes = (len(layer.weight) * (1 if layer in single else layer.width) for layer in self.layers)
            stored = len(example) * outputs.shape[1] * sum(sizes)
            routes.insert(0 if stored <= LARGEST_LAYER_ROUTE else 1, "layers")
            if self.layers == heads:
                routes.insert(0, "kronecker")
        require(route is None or route in routes, f"the {route} route does not apply to this network; {routes[0]} does")
        self.route = route or routes[0]

    def at(self, x: Tensor) -> Tangent:
        if self.route == "kronecker":
            return KroneckerTangent(self.network, self.layers[0], x)
        if self.route == "layers":
            return LayerTangent(self.network, self.layers, x)
        return MatrixFreeTangent(self.network, self.parameters, x)

    @torch.no_grad()
    def move(self, change: Change) -> None:
        """Add a change to the network's own weights."""
        if self.route == "matrix_free":
            pairs = list(zip(self.parameters.values(), change, strict=True))
        else:
            matrices = zip(self.layers, change, strict=True)
            pairs = [
                pair for layer, matrix in matrices for pair in zip(layer.parameters, layer.split(matrix), strict=True)
            ]
        for parameter, part in pairs:
            parameter += part
