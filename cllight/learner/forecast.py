"""What learning a folder would cost each old task."""

import math
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from cllight.data.listing import Columns
from cllight.errors import require
from cllight.learner import rehearsals
from cllight.learner.advice import NOTHING_CHANGED
from cllight.learner.assessment import assess
from cllight.learner.costs import NOTHING_TO_FORECAST, Forecast, compare
from cllight.learner.guarded import is_bundled
from cllight.learner.kinds import only_solves
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.lessons import Request
from cllight.learner.photos import teaching as photos
from cllight.learner.photos.folder import PhotoFolder
from cllight.learner.scorecard import Answers
from cllight.learner.scores import Scorer, tell
from cllight.learner.store import LearnerFolder
from cllight.learner.workshop import rehearse_task
from cllight.runs.events import RunLogger
from cllight.runs.process import library_call
from cllight.serving.database import keeps_features

REHEARSED_SHARE = 0.3  # of a trainable network's steps
ADAM_HASTE = 2.5  # a higher rate makes up for most of the missing steps; under SGD it could diverge
SHORTENED = (
    f"This trains a throwaway copy for {REHEARSED_SHARE:.0%} of the steps, and assumes that they stand for the rest. "
    "Learn may differ by 10 points, and at times by more."
)
KEPT = "The rehearsal is kept, so that learn will not train again."
RESUMABLE = ("--trainer.enable_checkpointing=true",)
THROWAWAY = ("--trainer.enable_checkpointing=false", "--trainer.logger=false", "--trainer.enable_progress_bar=false")


@library_call(NOTHING_CHANGED)
def forecast(
    run: str | Path,
    folder: str | Path,
    *options: str,
    name: str | None = None,
    skip_problems: bool = False,
    columns: Columns | None = None,
    quick: bool = False,
) -> Forecast:
    """Rehearse ``learn`` on a copy of the learner in ``run``. With ``quick``, a network trains for part of the time."""
    request, words = Request(Path(folder), name, skip_problems, columns), [*map(str, options)]
    if keeps_features(Path(run)):
        return photos.forecast(PhotoFolder(Path(run)), words, request)
    return _of_checkpoint(LearnerFolder(Path(run)), words, request, quick)


def _of_checkpoint(learner: LearnerFolder, words: list[str], request: Request, quick: bool) -> Forecast:
    version, saved = learner.version(), learner.load()
    present = LearnerFit(learner, saved, words, learner.workshop)
    old = present.datamodule
    require(any(old.examples_by_task()), NOTHING_TO_FORECAST)
    assessment, now = assess(present.restored, old)
    solves = only_solves(present.model)
    shortened = quick and not solves and not present.frozen
    call = request.source.resolve(), request.name, words
    kept = None if solves or shortened else rehearsals.place_for(learner.checkpoint, call)
    del present
    with ExitStack() as stack:
        workshop = kept.workshop if kept else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fit = LearnerFit(learner, saved, [*words, *(RESUMABLE if kept else THROWAWAY)], workshop)
        if kept:
            stack.callback(_tidy_up, fit, kept, version)
            stack.enter_context(fit.holding(kept))
        is_new = fit.read(request.source, request.name, request.skip_problems, request.columns)
        if is_new:
            after = _rehearsed(fit) if kept else _thrown_away(fit, shortened)
            notes, seconds, steps = (fit.model.history[-1][key] for key in ("notes", "train_seconds", "steps"))
        else:
            after, notes, seconds, steps = now, [*fit.datamodule.notes, *assessment.notes], 0.0, 0
            tell(fit.trainer, *assessment.notes)
    assumption, tasks = SHORTENED if shortened and steps else None, [task.name for task in old.tasks]
    found = compare(fit.datamodule.classes, len(old.classes), tasks, now, after, notes, seconds, assumption)
    return replace(found, basis=f"{found.basis} {KEPT}") if kept and is_new else found


def _rehearsed(fit: LearnerFit) -> list[Answers]:
    # Any other logger would publish a task that may never be learnt.
    fit.trainer.loggers = [logger for logger in fit.trainer.loggers if isinstance(logger, RunLogger)]
    if answers := rehearse_task(fit).after:
        return answers
    finished = LearnerFit(fit.learner, fit.learner.load(fit.folder.checkpoint), fit.options, fit.workshop)
    return assess(finished.restored, finished.datamodule)[1]


def _thrown_away(fit: LearnerFit, shortened: bool) -> list[Answers]:
    fit.model.loop.updates_memories = not is_bundled(type(fit.model))  # a user's answers may depend on them
    if shortened:
        _shorten(fit)
    scorer = Scorer(fit.model, fit.datamodule)
    fit.trainer.callbacks.append(scorer)  # type: ignore[attr-defined]
    fit.train_from(fit.learner.checkpoint)
    return scorer.after


def _tidy_up(fit: LearnerFit, kept: rehearsals.Rehearsal, version: tuple[int, int] | None) -> None:
    if fit.trainer.is_global_zero:
        if fit.learner.version() != version:
            kept.discard()
        rehearsals.discard_oldest()


def _shorten(fit: LearnerFit) -> None:
    """Fewer epochs, each cut a little short, at a higher rate."""
    schedule = fit.model.schedule
    epochs = math.ceil(schedule.epochs * REHEARSED_SHARE)
    batches = -(-len(fit.datamodule.tasks[-1].train) // fit.datamodule.batch_size)
    # With task heads a higher rate overstates the forgetting.
    hasten = fit.model.optimizer_choice.kind == "adam" and fit.datamodule.scenario == "class"
    fit.model.schedule = schedule.shortened(epochs, lr=schedule.lr * (ADAM_HASTE if hasten else 1))
    fit.trainer.limit_train_batches = max(1, round(batches * schedule.epochs * REHEARSED_SHARE / epochs))
