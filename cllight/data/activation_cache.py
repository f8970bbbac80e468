"""A backbone's activations below its first trained block, on disk and keyed by each image's pixels."""

import hashlib
import logging
import math
import os
import shutil
import sqlite3
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from cllight.accelerate.kernels import frozen_kernels
from cllight.data.vector_store import VectorStore, using_store
from cllight.errors import CllightError, require
from cllight.files import cache_folder

Rows = dict[bytes, bytes]  # by key

FORMAT = 1  # in the file's name; raise it when the same trunk comes to give other rows
LIMIT_VARIABLE, DEFAULT_GB = "CLLIGHT_ACTIVATIONS_GB", "4"
BATCH = 8  # always, so that an image's bits do not depend on how many others were missing
KEYS_AT_ONCE = 512

log = logging.getLogger("cllight")


def size_limit() -> int:
    """In bytes."""
    given = os.environ.get(LIMIT_VARIABLE) or DEFAULT_GB
    try:
        gigabytes = float(given)
    except ValueError:
        gigabytes = math.nan
    require(0 <= gigabytes < math.inf, f"{LIMIT_VARIABLE} is a number of gigabytes, 0 or more, not {given}")
    return int(gigabytes * 1e9)


class ActivationCache:
    """One file serves every backbone and run, and its oldest rows make room for new ones.

    A ``private`` cache has a file without a name instead, which goes with the process: activations give a photo away.
    ``will_recur`` says whether the images now being passed are worth keeping.
    """

    def __init__(self, private: bool, will_recur: Callable[[], bool]) -> None:
        self.path, self.limit = cache_folder() / f"activations-{FORMAT}.sqlite", size_limit()
        self.private_store = VectorStore(sqlite3.connect("")) if private else None
        self.will_recur = will_recur
        self.added_in_task = 0  # bytes

    def begin_task(self) -> None:
        self.added_in_task = 0

    def close(self) -> None:
        if self.private_store:
            self.private_store.database.close()

    def rows(self, trunk: bytes, images: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        keys = [_key(trunk, image) for image in images]
        found = self._using(partial(_read, keys), {})
        lacking = {key: place for place, key in enumerate(keys) if key not in found}
        if lacking:
            computed = _in_equal_batches(compute, images[list(lacking.values())]).to(images.dtype)
            found |= self._keep({key: row.numpy().tobytes() for key, row in zip(lacking, computed, strict=True)})
        joined = bytearray().join(found[key] for key in keys)
        return torch.frombuffer(joined, dtype=images.dtype).view(len(keys), -1)

    def _keep(self, rows: Rows) -> Rows:
        """A task that does not fit keeps its first images, or each epoch would push out what the next one needs."""
        size = sum(map(len, rows.values()))
        if not self.will_recur() or self.added_in_task + size > self.limit:
            return rows
        self.added_in_task += size

        def add(store: VectorStore) -> Rows:
            half_of_free_disk = shutil.disk_usage(self.path.parent).free // 2 if not self.private_store else self.limit
            store.drop_oldest(min(self.limit, store.size() + half_of_free_disk) - size)
            return store.add(rows)

        return self._using(add, rows)

    def _using(self, work: Callable[[VectorStore], Rows], otherwise: Rows) -> Rows:
        """A cache that cannot be used only costs time."""
        if not self.limit:
            return otherwise
        try:
            return work(self.private_store) if self.private_store else using_store(self.path, work)
        except (CllightError, OSError, sqlite3.Error) as error:
            log.warning(f"Going on without a cache of activations: {error}")
            self.limit = 0
            return otherwise


def _read(keys: list[bytes], store: VectorStore) -> Rows:
    chunks = (keys[start : start + KEYS_AT_ONCE] for start in range(0, len(keys), KEYS_AT_ONCE))
    return {key: row for chunk in chunks for key, row in store.read(chunk).items()}


def _key(trunk: bytes, image: Tensor) -> bytes:
    digest = hashlib.sha256(trunk + repr((image.shape, image.dtype)).encode())
    digest.update(image.movedim(0, -1).contiguous().numpy().data)
    return digest.digest()[:16]


def _in_equal_batches(compute: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    padded = images[torch.arange(math.ceil(len(images) / BATCH) * BATCH).clamp_max(len(images) - 1)]
    with torch.no_grad(), torch.autocast("cpu", enabled=False), frozen_kernels():
        return torch.cat([compute(part) for part in padded.split(BATCH)])[: len(images)]
