"""Collectives that are differentiable to any order.

Every rank holds the same global batch and runs the network on its own slice. The outputs are gathered, so all ranks
compute the same loss, and the mean of their gradients is exactly the gradient one rank would get.
"""

import atexit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from cllight.errors import CllightError

Result = TypeVar("Result")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def is_first_rank() -> bool:
    return world_size() == 1 or dist.get_rank() == 0


def disconnect_at_exit() -> None:
    """Call before ranks connect. A program that has connected its own is left to part them itself.

    Lightning does this for NCCL only. A gloo thread that frees a tensor while Python shuts down aborts the process.
    """
    if world_size() == 1:
        atexit.register(_disconnect)


def _disconnect() -> None:
    if world_size() > 1:
        dist.destroy_process_group()


def on_first_rank(work: Callable[[], Result]) -> Result:
    """Every rank runs a user's script, but a file must be changed once. All get the result, or the error."""
    if world_size() == 1:
        return work()
    outcome: list[Any] = [None]
    try:
        outcome = [work() if is_first_rank() else None]
    except (CllightError, OSError) as error:
        outcome = [error]
    dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def same_on_all_ranks(value: Any) -> bool:
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return all(other == values[0] for other in values)


class _AllSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return all_sum(gradients[0])


def all_sum(tensor: Tensor) -> Tensor:
    return _AllSum.apply(tensor) if world_size() > 1 else tensor


def all_mean(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The mean of each tensor over the ranks, in one flat reduction."""
    flat = all_sum(torch.cat([tensor.reshape(-1) for tensor in tensors])) / world_size()
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


@dataclass(frozen=True)
class Shard:
    """This rank's rows of a global batch."""

    start: int
    stop: int
    total: int

    @staticmethod
    def of(total: int) -> "Shard | None":
        """None where there is nothing to share out: one rank, or fewer rows than ranks."""
        ranks = world_size()
        if ranks == 1 or total < ranks:
            return None
        return Shard(total * dist.get_rank() // ranks, total * (dist.get_rank() + 1) // ranks, total)

    def take(self, batch: Tensor) -> Tensor:
        """This rank's part of a tensor that has the same number of rows for each example."""
        rows_each = len(batch) // self.total
        return batch[self.start * rows_each : self.stop * rows_each]

    def divides(self, part: Tensor) -> bool:
        """Whether a tensor on this rank has the same number of rows for each of its examples."""
        return part.ndim > 0 and len(part) % (self.stop - self.start) == 0

    def whole_shape(self, part: Tensor) -> tuple[int, ...]:
        return (len(part) // (self.stop - self.start) * self.total, *part.shape[1:])

    def gather(self, part: Tensor) -> Tensor:
        padding = (0, 0) * (part.ndim - 1) + (self.start, self.total - self.stop)
        return all_sum(torch.nn.functional.pad(part, padding))

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active_shard.set(self)
        try:
            yield
        finally:
            _active_shard.reset(token)


_active_shard: ContextVar[Shard | None] = ContextVar("active_shard", default=None)


def active_shard() -> Shard | None:
    """The shard that the network is now running on."""
    return _active_shard.get()
