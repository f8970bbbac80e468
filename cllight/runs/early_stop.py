"""End a run early where it can be saved, and on every rank at once."""

import math
import signal
import time
from typing import Any

import torch
from lightning.pytorch import Trainer

from cllight import stopping
from cllight.callbacks.base import TaskCallback
from cllight.distributed import all_sum, world_size
from cllight.errors import StoppedError
from cllight.methods import Method
from cllight.runs.saving import SaveRun

CAUSES = ("SIGINT", "SIGTERM", "--trainer.max_time", "trainer.should_stop")


class StopEarly(TaskCallback):
    """Lets the epoch under way finish if it soon will, and saves it. A part of an epoch is never saved."""

    def __init__(self, saver: SaveRun, seconds: float | None) -> None:
        self.saver, self.advice = saver, ""
        self.deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        self.cause: str | None = None  # set once the run is ready to stop
        self.progressed = False

    def on_train_batch_end(self, trainer: Trainer, method: Any, outputs: Any, batch: Any, index: int) -> None:
        cause, overdue = self._agreed(method)
        if overdue and index + 1 < trainer.num_training_batches:
            self.cause = cause
            self._stop_if_ready()

    def on_resumable(self, method: Method) -> None:
        self.progressed = True
        self.cause, _ = self._agreed(method)
        if self.cause:
            stopping.unwind_undisturbed()
            self.saver.save(method)

    # The run stops only when more work begins, so that a task that has just ended is recorded first.

    def on_train_epoch_start(self, trainer: Trainer, method: Any) -> None:
        self._stop_if_ready()

    def on_task_start(self, method: Method) -> None:
        self._stop_if_ready()

    def require_finished(self, method: Method) -> None:
        """After ``trainer.fit`` has returned. A signal is never swallowed, even by a run that has just finished."""
        if method.cursor.task < method.stream.stop:
            self.cause = self.cause or "trainer.should_stop"
        elif self.cause not in signal.Signals.__members__:
            return
        self._stop_if_ready()

    def _agreed(self, method: Method) -> tuple[str | None, bool]:
        """Why any rank wants to stop, and whether it can wait no longer."""
        now, received = time.monotonic(), stopping.signalled()
        since = {signal.Signals(received.number).name: received.time} if received else {}
        if now >= self.deadline:
            since["--trainer.max_time"] = self.deadline
        if method.trainer.should_stop:
            since["trainer.should_stop"] = -math.inf
        if not since and world_size() == 1:
            return None, False
        overdue = any(now - asked >= stopping.GRACE_SECONDS for asked in since.values())
        votes = torch.tensor([overdue, *(cause in since for cause in CAUSES)], dtype=torch.int32, device=method.device)
        overdue, *wanted = all_sum(votes).tolist()
        return next((cause for cause, count in zip(CAUSES, wanted, strict=True) if count), None), bool(overdue)

    def _stop_if_ready(self) -> None:
        if self.cause and self.cause in signal.Signals.__members__:
            raise stopping.stopped_by_signal(signal.Signals[self.cause], self.advice, on_every_rank=True)
        if self.cause == "--trainer.max_time" and not self.progressed:
            raise StoppedError(f"stopped by {self.cause} before one epoch had ended; allow more time", 1, True)
        if self.cause:
            raise StoppedError(f"stopped by {self.cause}; {self.advice}", on_every_rank=True)
