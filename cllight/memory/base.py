"""Modules whose buffers may grow."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """Each keyword becomes a buffer. Assign it a tensor of any shape later; loading takes the checkpoint's shapes."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def add_outputs(self, outputs: int, weights: Sequence[Tensor]) -> None:
        """A learner's head has grown to ``outputs`` rows. Widen whatever has an entry for each."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for key, value in state_dict.items():
            name = key.removeprefix(prefix)
            if key.startswith(prefix) and "." not in name and isinstance(value, Tensor):
                self.register_buffer(name, torch.empty_like(value))
        super()._load_from_state_dict(state_dict, prefix, *rest)


class TensorList(Memory):
    """A list of tensors."""

    def __len__(self) -> int:
        return len(self._buffers)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Tensor:
        return getattr(self, str(range(len(self))[index]))

    def __setitem__(self, index: int, tensor: Tensor) -> None:
        self.register_buffer(str(index), tensor.detach())

    def append(self, tensor: Tensor) -> None:
        self[len(self)] = tensor

    def replace(self, tensors: Iterable[Tensor]) -> None:
        tensors = list(tensors)
        self._buffers.clear()
        for tensor in tensors:
            self.append(tensor)


class WeightList(TensorList):
    """A tensor for each of the network's weights. New rows of the head get zeros."""

    def add_outputs(self, outputs: int, weights: Sequence[Tensor]) -> None:
        if len(self) == len(weights):
            self.replace(
                widened(each, len(weight)) if each.ndim else each for each, weight in zip(self, weights, strict=True)
            )


def widened(tensor: Tensor, size: int, dim: int = 0) -> Tensor:
    """Padded with zeros to ``size`` along ``dim``."""
    if tensor.shape[dim] == size:
        return tensor
    return torch.cat(
        [tensor, tensor.new_zeros(*tensor.shape[:dim], size - tensor.shape[dim], *tensor.shape[dim + 1 :])], dim
    )


def appended(old: Tensor, new: Tensor) -> Tensor:
    """``new`` after ``old``, where an empty ``old`` has no shape or type yet."""
    return torch.cat([old, new]) if len(old) else new.clone()
