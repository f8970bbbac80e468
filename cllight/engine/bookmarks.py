"""Note some state, and get a function that goes back to it."""

import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from cllight.engine.containers import contents, everything_in, is_container, refill
from cllight.internals import copy_all_

GoBack = Callable[[], None]
# The packages whose plain objects may hold a method's state. Others hold data, or caches that live on disk too.
STATEFUL = tuple(f"cllight.{package}." for package in ("methods", "callbacks", "memory", "heads", "spaces"))


def bookmark_contents(containers: list[Any]) -> GoBack:
    saved = [contents(container) for container in containers]

    def go_back() -> None:
        for container, content in zip(containers, saved, strict=True):
            refill(container, content)

    return go_back


def bookmark_draws(device: torch.device) -> GoBack:
    of_python, of_numpy, of_torch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    of_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def go_back() -> None:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        torch.set_rng_state(of_torch)
        if of_gpu is not None:
            torch.cuda.set_rng_state(of_gpu, device)

    return go_back


def bookmark_values(tensors: list[Tensor]) -> GoBack:
    saved = [tensor.detach().clone() for tensor in tensors]

    @torch.no_grad()
    def go_back() -> None:
        if tensors:
            copy_all_(tensors, saved)

    return go_back


def bookmark_everything(roots: Iterable[Any], home: str, left_out: Iterable[Any]) -> GoBack:
    """Every attribute, container, tensor, array and generator that ``roots`` hold, however deep."""
    found = list(_reachable(list(roots), home, set(map(id, left_out))))
    marks = [bookmark_contents([value for value in found if is_container(value, home)])]
    marks += filter(None, map(_bookmark_leaf, found))

    def go_back() -> None:
        for mark in marks:
            mark()

    return go_back


def _reachable(pending: list[Any], home: str, seen: set[int]) -> Iterator[Any]:
    while found := list(everything_in(pending, home, seen)):
        yield from found
        seen.update(map(id, found))
        pending = [vars(value) for value in found if _holds_state(value)]


def _holds_state(value: Any) -> bool:
    ours = type(value).__module__.startswith(STATEFUL) and hasattr(value, "__dict__")
    return ours or isinstance(value, nn.Module | Optimizer | LRScheduler)


def _bookmark_leaf(value: Any) -> Callable[[], Any] | None:
    saved: Any
    if isinstance(value, Tensor):
        return None if nn.parameter.is_lazy(value) else _bookmark_tensor(value)
    if isinstance(value, np.ndarray) and value.flags.writeable:
        saved = value.copy()
        return lambda: np.copyto(value, saved)
    if isinstance(value, torch.Generator | np.random.RandomState):
        saved = value.get_state()
        return lambda: value.set_state(saved)
    if isinstance(value, np.random.Generator):
        saved = value.bit_generator.state
        return lambda: setattr(value.bit_generator, "state", saved)
    if isinstance(value, random.Random):
        saved = value.getstate()
        return lambda: value.setstate(saved)
    return None


def _bookmark_tensor(tensor: Tensor) -> GoBack:
    """It may be given other memory, frozen or thawed, as well as written to."""
    memory, values, trainable = tensor.detach(), tensor.detach().clone(), tensor.requires_grad
    gradient = tensor.grad.clone() if tensor.is_leaf and tensor.grad is not None else None

    def go_back() -> None:
        if not tensor.is_set_to(memory):
            tensor.data = memory
        if not torch.equal(memory, values):
            memory.copy_(values)
        if tensor.is_leaf:
            tensor.requires_grad, tensor.grad = trainable, gradient

    return go_back
