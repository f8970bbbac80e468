"""Inputs in a temporary file, so that memory does not grow with their number."""

import tempfile
import weakref

import numpy as np
import torch
from torch import Tensor

from cllight.files import cache_folder


class DiskRows:
    """The file has no name, so it goes with the process however that ends."""

    def __init__(self) -> None:
        cache_folder().mkdir(parents=True, exist_ok=True)
        # The usual temporary folder may itself be in memory.
        self.file = tempfile.TemporaryFile(dir=cache_folder(), buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.places = np.empty(0, np.int64)  # where in the file each row is

    def append(self, rows: np.ndarray) -> None:
        """Channels-last rows, before any is read."""
        self.blank = np.empty_like(rows[0])
        rows.tofile(self.file)

    def read(self, rows: Tensor) -> Tensor:
        values = np.empty((len(rows), *self.blank.shape), self.blank.dtype)
        for target, place in zip(values, self.places[rows.cpu().numpy()], strict=True):
            self.file.seek(int(place) * self.blank.nbytes)
            self.file.readinto(target.data)
        return torch.from_numpy(values).to(rows.device).movedim(-1, 1)
