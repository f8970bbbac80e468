"""A frozen backbone's features on disk, keyed by its weights, its preprocessing and each image's pixels."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor
from tqdm import tqdm

from cllight.accelerate.kernels import frozen_kernels
from cllight.data.examples import pick
from cllight.data.vector_store import VectorStore, using_store
from cllight.files import cache_folder
from cllight.networks.backbone import Backbone
from cllight.networks.pretrained import Pretrained
from cllight.precision import without_tf32

CHUNK = 128  # images committed at a time, and so the most that a kill loses
CPU_BATCH = 16  # larger batches fall out of the processor's cache


def image_key(pixels: np.ndarray) -> bytes:
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()[:16]


@torch.no_grad()
@without_tf32()
def extract(model: Pretrained, images: Tensor) -> Tensor:
    """The features of uint8 images, in float32 on the images' device."""
    model.to(images.device)
    if not images.is_cpu or not model.fast:
        return model(images.float() / 255).flatten(1)
    with frozen_kernels():
        return torch.cat([model(part.float() / 255).flatten(1) for part in images.split(CPU_BATCH)])


class _Request:
    """The features that one call wants, filled in as they are found."""

    def __init__(self, keys: Sequence[bytes], images: Callable[[list[int]], Tensor]) -> None:
        self.count, self.images = len(keys), images
        self.positions: dict[bytes, list[int]] = {}  # of the keys that are still wanted
        for position, key in enumerate(keys):
            self.positions.setdefault(key, []).append(position)
        self.buffer = bytearray()

    def lacking(self, keys: list[bytes]) -> list[bytes]:
        return [key for key in keys if key in self.positions]

    def receive(self, vectors: dict[bytes, bytes]) -> None:
        for key, vector in vectors.items():
            self.buffer = self.buffer or bytearray(self.count * len(vector))
            for position in self.positions.pop(key):
                self.buffer[position * len(vector) : (position + 1) * len(vector)] = vector

    def features(self) -> Tensor:
        return torch.frombuffer(self.buffer, dtype=torch.float32).view(self.count, -1)


class FeatureCache:
    """One SQLite file for each backbone. Processes that need the same images share the work."""

    def __init__(self, model: Pretrained, folder: Path | None = None) -> None:
        self.model = model
        self.path = (folder or cache_folder() / "features") / model.fingerprint / "features.sqlite"

    def features(self, keys: Sequence[bytes], images: Callable[[list[int]], Tensor]) -> Tensor:
        """The features for ``keys``. ``images`` is asked for those positions that the cache lacks, or holds damaged."""
        request = _Request(keys, images)
        using_store(self.path, partial(self._answer, request))
        return request.features()

    def _answer(self, request: _Request, store: VectorStore) -> None:
        unique = [*request.positions]
        chunks = [unique[start : start + CHUNK] for start in range(0, len(unique), CHUNK)]
        for chunk in chunks:
            request.receive(store.read(request.lacking(chunk)))
        total = len(request.lacking(unique))
        with tqdm(
            total=total, desc="backbone features", unit="image", leave=False, disable=None if total else True
        ) as bar:
            # First whatever nobody else is working on; then wait for the rest.
            for timeout, chunk in product((0, -1), chunks):
                if lacking := request.lacking(chunk):
                    with suppress(Timeout), FileLock(self.path.with_name(f"{chunk[0][0] % 64}.lock"), timeout=timeout):
                        self._fill(request, store, lacking)
                        bar.update(len(lacking))

    def _fill(self, request: _Request, store: VectorStore, keys: list[bytes]) -> None:
        request.receive(store.read(keys))  # another process may have just computed them
        if lacking := request.lacking(keys):
            vectors = extract(self.model, request.images([request.positions[key][0] for key in lacking])).cpu().numpy()
            request.receive(store.add({key: vector.tobytes() for key, vector in zip(lacking, vectors, strict=True)}))


def forget_features(keys: Iterable[bytes], folder: Path | None = None) -> None:
    """Remove these images' rows from every backbone's cache. Each key is an ``image_key``, or its start."""
    remove = partial(VectorStore.remove, keys=list(keys))
    for path in sorted((folder or cache_folder() / "features").glob("*/features.sqlite")):
        using_store(path, remove)


def cached_features(backbone: Backbone, images: Tensor, rows: Tensor) -> Tensor:
    """The features of some rows of a tensor of images, on that tensor's device."""
    pixels = images.movedim(1, -1).cpu().numpy()
    keys = [image_key(pixels[row]) for row in rows.tolist()]
    return FeatureCache(backbone.pretrained).features(keys, lambda wanted: pick(images, rows[wanted])).to(images.device)
