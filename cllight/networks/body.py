"""The base of the bundled networks."""

from collections.abc import Iterable

from torch import Tensor, nn


class Body(nn.Sequential):
    """A network without its head, whose layers are made once the size of the inputs is known."""

    static_step = True  # its forward pass may be captured in a CUDA graph

    def build(self, shape: tuple[int, ...]) -> None:
        self.extend(self.layers(shape))

    def layers(self, shape: tuple[int, ...]) -> Iterable[nn.Module]:
        raise NotImplementedError

    def make_head(self, features: int, outputs: int) -> nn.Linear:
        return nn.Linear(features, outputs)


class Optimised(nn.Module):
    """A layer with a faster way to the stock layer's result. Where stock torch is asked for, ``fast`` is off."""

    def __init__(self) -> None:
        super().__init__()
        self.fast = True


class FlattenChannelsLast(nn.Module):
    """Flatten in (row, column, channel) order, which is free for channels-last maps."""

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).flatten(1)
