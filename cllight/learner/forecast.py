"""What learning a folder would cost each old task."""

import math
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from cllight.data.listing import Columns
from cllight.errors import require
from cllight.learner.assessment import assess
from cllight.learner.exams import Answers
from cllight.learner.learner_fit import NOTHING_CHANGED, LearnerFit
from cllight.learner.scores import Scorer, tell
from cllight.learner.store import LearnerFolder
from cllight.methods.closed_form.heads import ClosedForm
from cllight.runs.plots import new_figure
from cllight.runs.process import library_call

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REHEARSED_SHARE = 0.3  # of a trainable network's steps
ADAM_HASTE = 2.5  # a higher rate makes up for most of the missing steps; under SGD it could diverge


@dataclass(frozen=True)
class TaskForecast:
    name: str
    accuracy_now: float
    accuracy_after: float
    held_out: int


@dataclass(frozen=True)
class ClassRisk:
    name: str
    accuracy_now: float
    accuracy_after: float
    held_out: int
    mistaken_for: str


@dataclass(frozen=True)
class Forecast:
    """Accuracies are in percent, on the examples that the learner keeps for scoring."""

    tasks: list[TaskForecast]
    classes_at_risk: list[ClassRisk]  # the largest fall first
    exact: bool
    basis: str  # what was assumed, and how far to trust it
    train_seconds: float  # spent in the rehearsal's steps
    notes: list[str]


@library_call(NOTHING_CHANGED)
def forecast(
    run: str | Path, folder: str | Path, *options: str, skip_problems: bool = False, columns: Columns | None = None
) -> Forecast:
    """Rehearse ``learn`` on a throwaway copy of the learner in ``run``: whole where that is cheap, else in short."""
    learner = LearnerFolder(Path(run))
    with tempfile.TemporaryDirectory() as scratch:
        quiet = [
            "--trainer.enable_checkpointing=false",
            "--trainer.logger=false",
            "--trainer.enable_progress_bar=false",
        ]
        fit = LearnerFit(learner, learner.load(), [*map(str, options), *quiet], Path(scratch))
        method, stream, old = fit.model, fit.datamodule, list(fit.datamodule.tasks)
        nothing_kept = f"{run} keeps no held-out set, so there is nothing to forecast with"
        require(any(stream.examples_by_task()), nothing_kept)
        is_new = fit.read(Path(folder), None, skip_problems, columns)
        exact = not is_new or fit.frozen is not None or isinstance(method, ClosedForm)
        if is_new:
            method.loop.updates_memories = False
            if not exact:
                _shorten(fit)
            scorer = Scorer(method, stream, asks_old_tasks=True)
            fit.trainer.callbacks.append(scorer)  # type: ignore[attr-defined]
            fit.train_from(learner.checkpoint)
            now, after, notes = scorer.before, scorer.after, method.history[-1]["notes"]
        else:
            assessment, now = assess(fit.restored, stream)
            after, notes = now, [*stream.notes, *assessment.notes]
            tell(fit.trainer, *assessment.notes)
    # A class that can be scored only once the folder adds to it has no figure to compare with.
    scored = [
        (task, one, two.among(one.labels)) for task, one, two in zip(old, now, after, strict=False) if len(one.labels)
    ]
    require(scored, nothing_kept)
    tasks = [
        TaskForecast(task.name, one.accuracy() or 0.0, two.accuracy() or 0.0, len(one.labels))
        for task, one, two in scored
    ]
    all_now, all_after = Answers.joined([one for _, one, _ in scored]), Answers.joined([two for *_, two in scored])
    left_out = len({output for task in old for output in task.outputs}) - len(all_now.recalls())
    basis = _basis(exact, min(task.held_out for task in tasks), left_out)
    seconds = method.history[-1]["train_seconds"] if is_new else 0.0
    return Forecast(tasks, _risks(stream.classes, all_now, all_after), exact, basis, seconds, notes)


def _shorten(fit: LearnerFit) -> None:
    """Fewer epochs, each cut a little short, at a higher rate."""
    schedule = fit.model.schedule
    epochs = math.ceil(schedule.epochs * REHEARSED_SHARE)
    batches = -(-len(fit.datamodule.tasks[-1].train) // fit.datamodule.batch_size)
    hasten = (
        fit.model.optimizer_choice.kind == "adam" and fit.datamodule.scenario == "class"
    )  # with task heads it overstates the forgetting
    fit.model.schedule = replace(schedule, epochs=epochs, lr=schedule.lr * (ADAM_HASTE if hasten else 1))
    fit.trainer.limit_train_batches = max(1, round(batches * schedule.epochs * REHEARSED_SHARE / epochs))


def _risks(classes: list[str], now: Answers, after: Answers) -> list[ClassRisk]:
    risks, recalls_after = [], after.recalls()
    for label, first in now.recalls().items():
        if (second := recalls_after[label]) < first:
            own = after.predicted[after.labels == label]
            ((rival, _),) = Counter(own[own != label].tolist()).most_common(1)
            risks.append(ClassRisk(classes[label], first, second, len(own), classes[rival]))
    return sorted(risks, key=lambda risk: risk.accuracy_after - risk.accuracy_now)


def _basis(exact: bool, fewest: int, left_out: int) -> str:
    how = "This is the whole update, made on a throwaway copy: learn with the same options gives these figures."
    if not exact:
        how = f"This trains a throwaway copy for {REHEARSED_SHARE:.0%} of the steps, and assumes that they stand "
        how += "for the rest. Expect learn to differ by 5 to 10 points."
    if left_out:
        how += f" The figures leave out {left_out} of the old classes, which cannot be scored."
    noise = min(100, 98 / fewest**0.5)  # the widest 95% interval of a proportion
    return f"{how} The smallest held-out set has {fewest} images, so new images may differ by {noise:.0f} points."


def draw_forecast(found: Forecast) -> "Figure":
    figure, axes = new_figure("Old tasks, and the classes most at risk", "held-out accuracy (%)")
    rows: list[TaskForecast | ClassRisk] = [*found.tasks[-20:], *found.classes_at_risk[:8]]
    labels = [("task " if isinstance(row, TaskForecast) else "") + row.name[:28] for row in rows]
    for offset, when in ((-0.2, "now"), (0.2, "after")):
        axes.barh(
            [place + offset for place in range(len(rows))],
            [getattr(row, f"accuracy_{when}") for row in rows],
            0.4,
            label=when,
        )
    axes.set(yticks=range(len(rows)), yticklabels=labels, xlim=(0, 100), ylim=(len(rows) - 0.4, -0.6))
    figure.legend(loc="lower right", ncols=2, fontsize=8)
    figure.subplots_adjust(left=0.36)
    return figure
