"""The five-layer AlexNet of the Split CIFAR-100 protocol."""

from collections.abc import Iterator

from torch import nn

from cllight.errors import require
from cllight.networks.body import Body, FlattenChannelsLast
from cllight.networks.dropout import Activation

CONVOLUTIONS = ((64, 4, 0.2), (128, 3, 0.2), (256, 2, 0.5))  # channels, kernel size, dropout
HIDDEN = 2048


class AlexNet(Body):
    """Three convolutions and two linear layers, each with batch norm and dropout. No layer has a bias."""

    def __init__(self) -> None:
        super().__init__()

    def layers(self, shape: tuple[int, ...]) -> Iterator[nn.Module]:
        channels, height, width = shape
        for outputs, kernel, dropout in CONVOLUTIONS:
            yield nn.Conv2d(channels, outputs, kernel, bias=False)
            yield from (nn.BatchNorm2d(outputs), Activation(dropout, pool=True))
            channels, height, width = outputs, (height - kernel + 1) // 2, (width - kernel + 1) // 2
        require(min(height, width) > 0, "AlexNet needs images of at least 19×19 pixels")
        yield FlattenChannelsLast()
        for inputs in (channels * height * width, HIDDEN):
            yield from (nn.Linear(inputs, HIDDEN, bias=False), nn.BatchNorm1d(HIDDEN), Activation(0.5))

    def make_head(self, features: int, outputs: int) -> nn.Linear:
        return nn.Linear(features, outputs, bias=False)
