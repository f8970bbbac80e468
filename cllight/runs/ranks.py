"""Stop ranks that are not running the same thing. Their gradients would still average, into a wrong result."""

import zlib
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from cllight.callbacks.base import TaskCallback
from cllight.distributed import same_on_all_ranks
from cllight.errors import require
from cllight.methods import Method


class RanksAgree(TaskCallback):
    def __init__(self, settings: dict[str, Any], checkpoint: Path) -> None:
        self.settings, self.checkpoint = settings, checkpoint

    def setup(self, trainer: Trainer, method: Any, stage: str) -> None:
        stream: Any = trainer.datamodule  # type: ignore[attr-defined]
        require(same_on_all_ranks([self.settings, stream.stop]), "the ranks were given different settings")
        require(same_on_all_ranks(stream.description()), "the ranks hold different data")
        require(
            same_on_all_ranks(self.checkpoint.exists() and zlib.crc32(self.checkpoint.read_bytes())),
            "the ranks found different checkpoints: to resume, every node needs the same run folder",
        )

    def on_epoch_recorded(self, method: Method, metrics: dict[str, float]) -> None:
        states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if method.device.type == "cuda" else [])]
        require(
            same_on_all_ranks([state.numpy().tobytes() for state in states]),
            "the network draws random numbers in a way that ranks cannot share; train it on one device",
        )
