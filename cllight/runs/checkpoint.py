"""Checkpoints that are written atomically and checked before they are used."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from cllight.engine.checkpoint_file import load_checkpoint
from cllight.engine.upgrade import FORMAT, FORMAT_KEY
from cllight.files import atomic_write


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
