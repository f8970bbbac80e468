"""The two networks of the NTK paper."""

import math
from collections.abc import Iterator, Sequence

from torch import nn

from cllight.errors import require, require_positive
from cllight.networks.body import Body, FlattenChannelsLast
from cllight.networks.dropout import Activation


class MLP(Body):
    """Fully connected layers with ReLU.

    Args:
        hidden: Width of each hidden layer. An empty list leaves a linear classifier.
    """

    def __init__(self, hidden: Sequence[int] = (256,)) -> None:
        super().__init__()
        require_positive(hidden=min(hidden, default=1))
        self.hidden = hidden

    def layers(self, shape: tuple[int, ...]) -> Iterator[nn.Module]:
        yield FlattenChannelsLast()
        for inputs, outputs in zip([math.prod(shape), *self.hidden], self.hidden, strict=False):
            yield from (nn.Linear(inputs, outputs), nn.ReLU())


class CNN(Body):
    """3×3 convolutions, each with ReLU and 2×2 max-pooling, then one hidden layer. No batch norm.

    Args:
        channels: Output channels of each convolution.
        hidden: Width of the hidden layer.
    """

    def __init__(self, channels: Sequence[int] = (32, 64, 64), hidden: int = 128) -> None:
        super().__init__()
        require_positive(channels=min(channels, default=0), hidden=hidden)
        self.channels, self.hidden = channels, hidden

    def layers(self, shape: tuple[int, ...]) -> Iterator[nn.Module]:
        shrink = 2 ** len(self.channels)
        require(min(shape[1:]) >= shrink, f"this CNN needs images of at least {shrink}×{shrink} pixels")
        for inputs, outputs in zip([shape[0], *self.channels], self.channels, strict=False):
            yield from (nn.Conv2d(inputs, outputs, 3, padding=1), Activation(pool=True))
        features = self.channels[-1] * (shape[1] // shrink) * (shape[2] // shrink)
        yield from (FlattenChannelsLast(), nn.Linear(features, self.hidden), nn.ReLU())
