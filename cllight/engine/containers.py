"""Look inside the containers and plain objects in which a method keeps its state."""

import copy
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from torch import nn

from cllight.data.examples import Batch
from cllight.engine.packing import is_users

COLLECTIONS = (dict, list, set, deque)


def is_container(value: Any, home: str) -> bool:
    """Whether it can be filled again in place. ``home`` is the method's package."""
    if isinstance(value, (*COLLECTIONS, SimpleNamespace)):
        return True
    is_code = isinstance(value, nn.Module | type | FunctionType | MethodType)
    return not is_code and hasattr(value, "__dict__") and is_users(type(value), home)


def everything_in(values: Iterable[Any], home: str, closed: Collection[int] = ()) -> Iterator[Any]:
    """The values and all that they hold, each once and in a fixed order, but for the objects with a ``closed`` id."""
    pending, seen = list(values), set(closed)
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, (*COLLECTIONS, tuple)) and not isinstance(value, Batch):
            pending += value.values() if isinstance(value, dict) else value
        elif is_container(value, home):
            pending += vars(value).values()


def contents(container: Any) -> Any:
    return copy.copy(container if isinstance(container, COLLECTIONS) else vars(container))


def refill(container: Any, saved: Any) -> None:
    """With what ``contents`` gave. In place, since a callback may hold the same container."""
    target = container if isinstance(container, COLLECTIONS) else vars(container)
    target.clear()
    if isinstance(target, list | deque):
        target.extend(saved)
    else:
        target.update(saved)
