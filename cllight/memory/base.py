"""Modules whose buffers may grow."""

from collections.abc import Iterable, Iterator
from typing import Generic, Literal, TypeVar, cast

import torch
from torch import Tensor, nn

from cllight.internals import TakesSavedShapes, own_buffers
from cllight.memory.classes import ClassMap

Kind = TypeVar("Kind", bound=nn.Module)


class Memory(TakesSavedShapes):
    """Each keyword becomes a buffer. Assign it a tensor of any shape later; loading takes the checkpoint's shapes."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def reindex_classes(self, classes: ClassMap) -> None:
        """Classes have been added, removed or merged. Change whatever has an entry for each, but not in children."""


def reindex_classes(owner: nn.Module, classes: ClassMap) -> None:
    """In every memory that ``owner`` holds."""
    for module in list(owner.modules()):
        if isinstance(module, Memory):
            module.reindex_classes(classes)


class PerLayer(nn.ModuleList, Generic[Kind]):
    """A memory of one kind for each layer."""

    def __iter__(self) -> Iterator[Kind]:
        return cast(Iterator[Kind], super().__iter__())


class TensorList(Memory):
    """A list of tensors."""

    def __len__(self) -> int:
        return len(own_buffers(self))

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
        own_buffers(self).clear()
        for tensor in tensors:
            self.append(tensor)


class WeightList(TensorList):
    """A tensor for each of the model's weights. A new class gets zeros, and merged ones their ``sum`` or ``mean``."""

    def __init__(self, merged: Literal["sum", "mean"] = "mean") -> None:
        super().__init__()
        self.merged = merged

    def reindex_classes(self, classes: ClassMap) -> None:
        if len(self) == len(classes.in_head):
            pairs = zip(self, classes.in_head, strict=True)
            self.replace(classes.reduced(tensor, self.merged) if in_head else tensor for tensor, in_head in pairs)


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
