"""Teach a learner one more folder, or take the last one back."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from cllight.data.folder_stream import ClassCount
from cllight.data.listing import Columns
from cllight.distributed import on_first_rank
from cllight.errors import CllightError, DivergedError, require
from cllight.files import write_text
from cllight.learner.assessment import Assessment
from cllight.learner.learner_fit import KEEP_THE_IMAGES, LearnerFit
from cllight.learner.scores import Scorer, tell
from cllight.learner.store import LearnerFolder, history_of
from cllight.runs.checkpoint import AtomicCheckpointIO
from cllight.runs.process import library_call

log = logging.getLogger("cllight")


@dataclass(frozen=True)
class TaskScore:
    """Accuracy in percent on images left out of the fit, each class counting the same. None where unknown."""

    name: str
    before: float | None
    after: float | None
    left_out: list[str] = field(default_factory=list)  # the task's classes that ``after`` says nothing of


@dataclass(frozen=True)
class Lesson:
    """What one call of ``learn`` came to."""

    scores: list[TaskScore]
    assessment: Assessment


def learn(
    run: str | Path,
    folder: str | Path,
    *options: str,
    name: str | None = None,
    skip_problems: bool = False,
    columns: Columns | None = None,
) -> list[TaskScore]:
    """Teach the learner in ``run`` the images in ``folder``, making it if need be. ``options`` are those of ``fit``."""
    return teach(run, folder, *options, name=name, skip_problems=skip_problems, columns=columns).scores


@library_call(KEEP_THE_IMAGES)
def teach(
    run: str | Path,
    folder: str | Path,
    *options: str,
    name: str | None,
    skip_problems: bool,
    columns: Columns | None,
    show_classes: Callable[[list[ClassCount]], None] | None = None,
) -> Lesson:
    """``learn``, for the command line: it shows the folder's classes before training starts."""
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
        if not fit.read(Path(folder), name, skip_problems, columns):
            unchanged = fit.assessment()
            tell(fit.trainer, *unchanged.notes, f"{folder} holds no new training image, so nothing has changed")
            return _lesson(fit, unchanged.accuracy)
        if writes and show_classes:
            show_classes(fit.datamodule.class_counts)
        _train(fit)
        if writes and fit.frozen and not saved:
            AtomicCheckpointIO().save_checkpoint({"weights": fit.frozen.pretrained.state_dict()}, learner.backbone)
        if writes:
            learner.commit(fit.folder, len(history) + 1)
        fit.trainer.strategy.barrier()  # or another rank's next call could read the learner as it was
    return _lesson(fit, fit.model.history[-1]["measurements"]["accuracy_before"])


def _lesson(fit: LearnerFit, before: list[float | None]) -> Lesson:
    assessment = fit.assessment()
    rows = zip(fit.datamodule.tasks, before, assessment.accuracy, assessment.left_out, strict=True)
    return Lesson([TaskScore(task.name, old, new, names) for task, old, new, names in rows], assessment)


def _train(fit: LearnerFit) -> None:
    """In the workshop, which a killed call with the same images, options and code left ready to resume."""
    job = fit.dump() + repr((fit.datamodule.description(), fit.datamodule.tasks[-1].name, fit.code_record))
    marker = fit.workshop / "job"
    if fit.trainer.is_global_zero and (not marker.exists() or marker.read_bytes() != job.encode()):
        shutil.rmtree(fit.workshop, ignore_errors=True)
        write_text(marker, job)
    fit.trainer.strategy.barrier()
    start = next((path for path in (fit.folder.checkpoint, fit.learner.checkpoint) if path.exists()), None)
    fit.trainer.callbacks += [Scorer(fit.model, fit.datamodule)]  # type: ignore[attr-defined]
    try:
        fit.train_from(start)
    except CllightError as error:
        if fit.trainer.is_global_zero and (isinstance(error, DivergedError) or not fit.folder.checkpoint.exists()):
            shutil.rmtree(fit.workshop)
        raise


@library_call("see in results.json whether the task is still there before you undo again")
def undo(run: str | Path) -> str:
    """Forget the last task learnt, and return its name. With its only task, the whole learner is set aside."""
    learner = LearnerFolder(Path(run))

    def take_back() -> str:
        require(learner.checkpoint.exists(), f"{run} holds no learner")
        with learner.locked():
            name = learner.undo()
            if not learner.checkpoint.exists():
                log.warning(
                    f"{name} was the only task, so {run} now holds no learner. It was moved to {learner.removed}: "
                    f"move that folder's files back into {run} to restore it, or delete them"
                )
        return name

    return on_first_rank(take_back)
