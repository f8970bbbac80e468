"""What lies below a backbone's first trained block. It never changes, so its outputs can be remembered."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from cllight.internals import forward_hooks, is_transforming, times_written
from cllight.networks.chain import ChainSplit
from cllight.networks.vit import ViTSplit

Split = ViTSplit | ChainSplit


class Below(NamedTuple):
    """All that the rest of a pass needs to know of its images."""

    activations: Tensor
    groups: dict[int, Tensor]  # the readout's features from below, by the place of their tap
    query: Tensor | None  # the frozen model's own output, for an adapter that asks

    def rows(self) -> Tensor:
        """One for each image."""
        parts = [self.activations.movedim(1, -1) if self.activations.ndim == 4 else self.activations]
        parts += [*self.groups.values(), *([] if self.query is None else [self.query])]
        return torch.cat([part.flatten(1) for part in parts], dim=1)

    def with_rows(self, rows: Tensor) -> "Below":
        """The inverse of ``rows``, for other images. Maps come out channels-last."""
        shape = self.activations.shape[1:]
        widths = [shape.numel(), *(group.shape[1] for group in self.groups.values())]
        activations, *groups, query = rows.split([*widths, rows.shape[1] - sum(widths)], dim=1)
        if len(shape) == 3:
            activations = activations.reshape(-1, *shape[1:], shape[0]).contiguous().movedim(-1, 1)
        else:
            activations = activations.reshape(-1, *shape).contiguous()
        return Below(activations, dict(zip(self.groups, groups, strict=True)), None if self.query is None else query)


class RowCache(Protocol):
    def rows(self, trunk: bytes, images: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """What ``compute`` gives for these images, from whichever ``trunk`` this digest stands for."""


class Trunk:
    """Watches the frozen part of ``model``, since a method may unfreeze it, prune it or hook onto it at any time."""

    def __init__(self, model: nn.Module, split: Split, description: str, blank: Below) -> None:
        self.description, self.blank = description, blank
        upper = set() if blank.query is not None else {*nn.ModuleList(split.upper_modules(model)).modules()}
        if blank.groups:  # the readout sends them through the final norm
            upper.discard(getattr(model, "norm", model))
        self.modules = [module for module in model.modules() if module not in upper]
        self.trained = {weight for weight in model.parameters() if weight.requires_grad}
        self.hooks = self._count_hooks()
        self.digest = b""
        self.state_when_digested: list[tuple[int, int]] | None = None

    def cached(self, cache: RowCache, x: Tensor, compute: Callable[[Tensor], Below]) -> Below | None:
        """None where the pass has to be made, because something looks inside it."""
        weights = self._weights()
        is_traced = is_transforming() or torch.compiler.is_compiling()
        needs_gradient = any(tensor.requires_grad for tensor in (x, *weights))
        if is_traced or needs_gradient or not x.is_cpu or self._count_hooks() != self.hooks:
            return None
        state = [(id(weight), times_written(weight)) for weight in weights]
        if state != self.state_when_digested:
            self.digest, self.state_when_digested = self._digest(), state
        return self.blank.with_rows(cache.rows(self.digest, x, lambda images: compute(images).rows()))

    def look_again(self) -> None:
        """A change through ``.data`` leaves no trace, so the weights are read afresh for each task."""
        self.state_when_digested = None

    def _weights(self) -> list[Tensor]:
        """What was trained from the start lies above, such as the layers that pool."""
        own = (weight for module in self.modules for weight in module.parameters(recurse=False))
        return [weight for weight in own if weight not in self.trained]

    def _count_hooks(self) -> int:
        return sum(map(forward_hooks, self.modules))

    def _digest(self) -> bytes:
        digest = hashlib.sha256(self.description.encode())
        buffers = [buffer for module in self.modules for buffer in module.buffers(recurse=False)]
        for tensor in (*self._weights(), *buffers):
            digest.update(tensor.detach().contiguous().numpy().data)
        return digest.digest()
