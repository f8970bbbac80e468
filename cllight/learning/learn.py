"""Teach a learner one more folder, or take the last one back."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from lightning.pytorch.utilities.seed import isolate_rng

from cllight.distributed import on_first_rank
from cllight.errors import CllightError, DivergedError, require
from cllight.files import write_text
from cllight.learning.learner_fit import LearnerFit
from cllight.learning.scores import ScoreBefore
from cllight.learning.store import LearnerFolder, history_of
from cllight.runs.checkpoint import AtomicCheckpointIO


@dataclass(frozen=True)
class TaskScore:
    """Held-out accuracy in percent. None where it cannot be known."""

    name: str
    before: float | None
    after: float | None


@isolate_rng()
def learn(
    run: str | Path, folder: str | Path, *options: str, name: str | None = None, skip_problems: bool = False
) -> list[TaskScore]:
    """Teach the learner in ``run`` the images in ``folder``, making it if need be. ``options`` are those of ``fit``."""
    learner = LearnerFolder(Path(run))
    version = learner.version()
    saved = learner.load() if version else None
    history = history_of(saved) if saved else []
    fit = LearnerFit(learner, saved, [*map(str, options)], learner.workshop)
    require(fit.saves_checkpoints, "a learner has to save its checkpoint")
    writes = fit.trainer.is_global_zero
    with fit.holding(learner):
        require(learner.version() == version, f"another process has just changed {run}; run the command again")
        if not saved:
            learner.require_vacant()
        elif writes and learner.tasks_in_results() != len(history):
            learner.publish(saved)
        known_classes = len(fit.datamodule.classes)
        if not fit.read(Path(folder), name, skip_problems):
            notes = [*fit.datamodule.notes, f"{folder} holds no new training image, so nothing has changed"]
            for note in notes if writes else ():
                logging.getLogger("cllight").warning(note)
            last = history[-1]["accuracy"] if history else []
            return [TaskScore(record["name"], score, score) for record, score in zip(history, last, strict=True)]
        _train(fit, known_classes)
        if writes and fit.frozen and not saved:
            AtomicCheckpointIO().save_checkpoint({"weights": fit.frozen.pretrained.state_dict()}, learner.backbone)
        if writes:
            learner.commit(fit.folder, len(history) + 1)
        fit.trainer.strategy.barrier()  # or another rank's next call could read the learner as it was
    record = fit.model.history[-1]
    scores = zip(fit.datamodule.tasks, record["measurements"]["accuracy_before"], record["accuracy"], strict=True)
    return [TaskScore(task.name, before, after) for task, before, after in scores]


def _train(fit: LearnerFit, known_classes: int) -> None:
    """In the workshop, which a killed call with the same images and options left ready to resume."""
    job, marker = fit.dump() + repr((fit.datamodule.description(), fit.datamodule.tasks[-1].name)), fit.workshop / "job"
    if fit.trainer.is_global_zero and (not marker.exists() or marker.read_bytes() != job.encode()):
        shutil.rmtree(fit.workshop, ignore_errors=True)
        write_text(marker, job)
    fit.trainer.strategy.barrier()
    start = next((path for path in (fit.folder.checkpoint, fit.learner.checkpoint) if path.exists()), None)
    fit.trainer.callbacks.append(ScoreBefore(known_classes))  # type: ignore[attr-defined]
    try:
        fit.trainer.fit(fit.model, datamodule=fit.datamodule, ckpt_path=start, weights_only=True)
    except CllightError as error:
        if fit.trainer.is_global_zero and (isinstance(error, DivergedError) or not fit.folder.checkpoint.exists()):
            shutil.rmtree(fit.workshop)
        raise
    require(
        len(fit.model.history) == len(fit.datamodule.tasks), "training stopped early; the same command continues it"
    )


def undo(run: str | Path) -> str:
    """Forget the last task learnt, and return its name."""
    learner = LearnerFolder(Path(run))

    def take_back() -> str:
        require(learner.checkpoint.exists(), f"{run} holds no learner")
        with learner.locked():
            return learner.undo()

    return on_first_rank(take_back)
