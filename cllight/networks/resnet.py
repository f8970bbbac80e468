"""The reduced ResNet-18 of the Split MiniImageNet protocol."""

from collections.abc import Iterator

from torch import Tensor, nn

from cllight.errors import require, require_positive
from cllight.networks.body import Body, FlattenChannelsLast


def _normalised_convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _normalised_convolution(inputs, outputs, 3, stride)
        self.second = _normalised_convolution(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else _normalised_convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


class ReducedResNet18(Body):
    """ResNet-18 with a 3×3 stem of stride 2, narrow stages and a 2×2 average pool. No layer has a bias.

    Args:
        width: Channels of the first stage; each later stage doubles them.
    """

    def __init__(self, width: int = 20) -> None:
        super().__init__()
        require_positive(width=width)
        self.width = width

    def layers(self, shape: tuple[int, ...]) -> Iterator[nn.Module]:
        require(min(shape[1:]) > 16, "the reduced ResNet-18 needs images of at least 17×17 pixels")
        yield from (_normalised_convolution(shape[0], self.width, 3, 2), nn.ReLU(inplace=True))
        channels = self.width
        for stride in (1, 2, 2, 2):
            yield from (Block(channels, channels * stride, stride), Block(channels * stride, channels * stride, 1))
            channels *= stride
        yield from (nn.AvgPool2d(2), FlattenChannelsLast())

    def make_head(self, features: int, outputs: int) -> nn.Linear:
        return nn.Linear(features, outputs, bias=False)
