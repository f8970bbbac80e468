"""Temporary values for attributes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def setting(objects: Iterable[Any], **values: Any) -> Iterator[None]:
    """Give plain attributes other values for a while, bypassing the slow ``nn.Module.__setattr__``."""
    before = [(vars(owner), {name: getattr(owner, name) for name in values}) for owner in objects]
    for attributes, _ in before:
        attributes.update(values)
    try:
        yield
    finally:
        for attributes, old in before:
            attributes.update(old)
