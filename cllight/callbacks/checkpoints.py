"""Save the run, and write its results."""

import time
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Trainer

from cllight.callbacks.base import TaskCallback
from cllight.files import write_text
from cllight.runs import machine
from cllight.runs.folder import RunFolder
from cllight.runs.results import summarise, write_results

if TYPE_CHECKING:
    from cllight.methods.base import Method

# Within a task, save only once this many times the last save's cost has passed, which keeps saving near 2% of a run.
WORK_PER_SAVE = 50
FIRST_SAVE_GUESS = 0.1


class SaveRun(TaskCallback):
    """``config.yaml`` first, ``last.ckpt`` at every boundary and between epochs, and ``results.json`` after it."""

    def __init__(self, folder: RunFolder, config: str, checkpoints: bool = True) -> None:
        self.folder, self.config, self.checkpoints = folder, config, checkpoints
        self.saved_at, self.save_seconds = time.perf_counter(), FIRST_SAVE_GUESS

    def on_resumable(self, method: "Method") -> None:
        started = time.perf_counter()
        due = method.cursor.epoch == 0 or started - self.saved_at >= WORK_PER_SAVE * self.save_seconds
        if self.checkpoints and method.trainer.strategy.broadcast(due):
            method.trainer.save_checkpoint(self.folder.checkpoint, weights_only=False)
            self.saved_at = time.perf_counter()
            self.save_seconds = self.saved_at - started

    def on_fit_start(self, trainer: Trainer, method: Any) -> None:
        if trainer.is_global_zero:
            write_text(self.folder.config, self.config)
        if method.history and self.folder.tasks_in_results() != len(method.history):
            self.on_task_recorded(method)

    def on_save_checkpoint(self, trainer: Trainer, method: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(config=self.config, provenance=_provenance(method))

    def on_task_recorded(self, method: "Method") -> None:
        if method.trainer.is_global_zero:
            write_results(self.folder.results, summarise(method.history) | _provenance(method))


def _provenance(method: "Method") -> dict[str, Any]:
    device, versions = machine.describe_device(method.device), machine.versions()
    return {"seed": method.cursor.seed, **method.stream.description(), "device": device, "versions": versions}
