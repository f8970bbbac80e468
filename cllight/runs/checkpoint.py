"""Checkpoints that are written atomically and checked before they are used."""

import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from cllight.engine.upgrade import FORMAT, FORMAT_KEY, upgrade
from cllight.errors import DamagedError, require
from cllight.files import atomic_write


def load_checkpoint(path: Path, advice: str = "restore it, or delete it to start the run again") -> dict[str, Any]:
    try:
        # torch.load does not verify the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile("a checksum does not match")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (
        OSError,
        EOFError,
        RuntimeError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
        pickle.UnpicklingError,
    ) as error:
        reason = str(error).partition("\n")[0]
        raise DamagedError(f"{path} is damaged ({reason}); {advice}") from error
    require(isinstance(checkpoint, dict) and FORMAT_KEY in checkpoint, f"{path} is not a cllight checkpoint")
    require(checkpoint[FORMAT_KEY] <= FORMAT, f"{path} was written by a newer cllight; upgrade to open it")
    return upgrade(checkpoint)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own write goes through the temporary folder, and is not atomic if that is on another file system."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_write(Path(path)) as stream:
            try:
                torch.save({FORMAT_KEY: FORMAT, **checkpoint}, stream)
            except RuntimeError as error:
                # Closing the archive after a failed write hides the cause.
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return load_checkpoint(Path(path))
