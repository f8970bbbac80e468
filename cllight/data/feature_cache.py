"""A frozen backbone's features on disk, keyed by its weights, its preprocessing and each image's pixels."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor
from tqdm import tqdm

from cllight.data.examples import pick
from cllight.errors import CllightError
from cllight.files import cache_folder
from cllight.networks import winograd
from cllight.networks.backbone import Backbone, Pretrained
from cllight.networks.calls import handling

CHUNK = 128  # images committed at a time, and so the most that a kill loses
CPU_BATCH = 16  # larger batches fall out of the processor's cache


def image_key(pixels: np.ndarray) -> bytes:
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()[:16]


@torch.no_grad()
def extract(model: Pretrained, images: Tensor) -> Tensor:
    """The features of uint8 images, in float32 on the images' device."""
    model.to(images.device)
    if not images.is_cpu:
        return model(images.float() / 255).flatten(1)
    with handling(winograd.where_faster):
        return torch.cat([model(part.float() / 255).flatten(1) for part in images.split(CPU_BATCH)])


class FeatureCache:
    """One SQLite file for each backbone. Processes that need the same images share the work."""

    def __init__(self, model: Pretrained, folder: Path | None = None) -> None:
        self.model = model
        self.path = (folder or cache_folder() / "features") / model.fingerprint / "features.sqlite"

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path, timeout=600)) as database:
                database.execute("PRAGMA page_size = 32768")  # a small page would hold one vector and waste the rest
                database.execute("CREATE TABLE IF NOT EXISTS features (image BLOB PRIMARY KEY, vector BLOB)")
                yield database
        except sqlite3.Error as error:
            raise CllightError(f"cannot use the feature cache {self.path} ({error}); it is safe to delete") from error

    def features(self, keys: Sequence[bytes], images: Callable[[list[int]], Tensor]) -> Tensor:
        """The features for ``keys``. ``images`` is asked for those positions that the cache lacks."""
        with self._opened() as database:
            chunks = [range(start, min(start + CHUNK, len(keys))) for start in range(0, len(keys), CHUNK)]
            pending = [chunk for chunk in chunks if _missing(database, keys, chunk)]
            total = sum(map(len, pending))
            with tqdm(
                total=total, desc="backbone features", unit="image", leave=False, disable=None if total else True
            ) as bar:
                # First whatever nobody else is working on; then wait for the rest.
                for timeout in (0, -1):
                    pending = [
                        chunk for chunk in pending if not self._fill(database, keys, chunk, images, timeout, bar)
                    ]
            vectors = bytearray()
            for key in keys:
                vectors += database.execute("SELECT vector FROM features WHERE image = ?", (key,)).fetchone()[0]
        return torch.frombuffer(vectors, dtype=torch.float32).view(len(keys), -1)

    def _fill(
        self,
        database: sqlite3.Connection,
        keys: Sequence[bytes],
        chunk: range,
        images: Callable[[list[int]], Tensor],
        timeout: int,
        bar: tqdm,
    ) -> bool:
        try:
            with FileLock(self.path.with_name(f"{keys[chunk[0]][0] % 64}.lock"), timeout=timeout):
                if missing := _missing(database, keys, chunk):
                    vectors = extract(self.model, images(missing)).cpu().numpy()
                    rows = [(keys[index], vector.tobytes()) for index, vector in zip(missing, vectors, strict=True)]
                    with database:
                        database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)
        except Timeout:
            return False
        bar.update(len(chunk))
        return True


def _missing(database: sqlite3.Connection, keys: Sequence[bytes], chunk: range) -> list[int]:
    wanted = {keys[index]: index for index in chunk}
    found = database.execute(f"SELECT image FROM features WHERE image IN ({','.join('?' * len(wanted))})", [*wanted])
    return sorted(wanted[key] for key in wanted.keys() - {key for (key,) in found})


def cached_features(backbone: Backbone, images: Tensor, rows: Tensor) -> Tensor:
    """The features of some rows of a tensor of images, on that tensor's device."""
    pixels = images.movedim(1, -1).cpu().numpy()
    keys = [image_key(pixels[row]) for row in rows.tolist()]
    return FeatureCache(backbone.pretrained).features(keys, lambda wanted: pick(images, rows[wanted])).to(images.device)
