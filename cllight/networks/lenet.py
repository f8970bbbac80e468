"""The LeNet of the CIFAR-100 Superclass protocol."""

from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from cllight.networks.body import Body, FlattenChannelsLast, Optimised

Weighted = TypeVar("Weighted", nn.Linear, nn.Conv2d)


class ResponseNorm(Optimised):
    """``nn.LocalResponseNorm(4, 0.001 / 9, 0.75, 1)``, with the sum over neighbouring channels as one product."""

    band: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        offset = torch.arange(channels)[:, None] - torch.arange(channels)
        self.register_buffer("band", ((offset >= -2) & (offset <= 1)).float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.fast:
            return nn.functional.local_response_norm(x, 4, 0.001 / 9, 0.75, 1)
        last = x.movedim(1, -1)
        with torch.autocast(x.device.type, enabled=False):
            base = torch.add((last * last).to(self.band.dtype) @ (self.band * (0.001 / 9 / 4)), 1)
        return (last * _InverseThreeQuarters.apply(base)).movedim(-1, 1)


class _InverseThreeQuarters(torch.autograd.Function):
    """b^−¾ by square roots, several times faster than ``pow`` on a CPU."""

    generate_vmap_rule = True

    @staticmethod
    def forward(base: Tensor) -> Tensor:
        root = base.rsqrt()
        return root.sqrt().mul_(root)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)
        ctx.save_for_forward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        base, power = ctx.saved_tensors
        return gradients[0] * power / base * -0.75

    jvp = backward


def _he_uniform(layer: Weighted) -> Weighted:
    nn.init.kaiming_uniform_(layer.weight)
    return layer


class LeNet(Body):
    """Two convolutions with response normalisation, and two linear layers. No layer has a bias."""

    def __init__(self) -> None:
        super().__init__()

    def layers(self, shape: tuple[int, ...]) -> Iterator[nn.Module]:
        channels, height, width = shape
        for outputs in (20, 50):
            yield _he_uniform(nn.Conv2d(channels, outputs, 5, padding=2, bias=False))
            yield from (nn.ReLU(inplace=True), ResponseNorm(outputs), nn.MaxPool2d(3, stride=2, padding=1))
            channels, height, width = outputs, (height + 1) // 2, (width + 1) // 2
        yield FlattenChannelsLast()
        for inputs, outputs in ((channels * height * width, 800), (800, 500)):
            yield from (_he_uniform(nn.Linear(inputs, outputs, bias=False)), nn.ReLU())

    def make_head(self, features: int, outputs: int) -> nn.Linear:
        return _he_uniform(nn.Linear(features, outputs, bias=False))
