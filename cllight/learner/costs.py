"""What learning a folder would cost, from a learner's answers now and after it. Any kind of learner gives these."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cllight.errors import require
from cllight.learner.scorecard import Answers
from cllight.text import counted

WHOLE_UPDATE = "This is the whole update: learn with the same options gives these figures."
NOTHING_TO_FORECAST = "this learner keeps no held-out set, so there is nothing to forecast with"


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


def compare(
    classes: Sequence[str],
    old_classes: int,
    old_tasks: Sequence[str],
    now: Sequence[Answers],
    after: Sequence[Answers],
    notes: list[str],
    train_seconds: float = 0.0,
    assumption: str | None = None,
) -> Forecast:
    """``now`` and ``after`` begin with each old task's answers. A forecast with no ``assumption`` is exact."""
    # A class that can be scored only once the folder adds to it has no figure to compare with.
    scored = [
        (name, first, second.among(first.labels))
        for name, first, second in zip(old_tasks, now, after, strict=False)
        if len(first.labels)
    ]
    require(scored, NOTHING_TO_FORECAST)
    tasks = [
        TaskForecast(name, first.accuracy() or 0.0, second.accuracy() or 0.0, len(first.labels))
        for name, first, second in scored
    ]
    all_now = Answers.joined([first for _, first, _ in scored])
    all_after = Answers.joined([second for *_, second in scored])
    left_out = old_classes - len(all_now.recalls())
    basis = _basis(assumption or WHOLE_UPDATE, min(task.held_out for task in tasks), left_out)
    return Forecast(tasks, classes_at_risk(classes, all_now, all_after), not assumption, basis, train_seconds, notes)


def classes_at_risk(classes: Sequence[str], now: Answers, after: Answers) -> list[ClassRisk]:
    risks, recalls_after = [], after.recalls()
    for label, first in now.recalls().items():
        if (second := recalls_after[label]) < first:
            own = after.predicted[after.labels == label]
            ((rival, _),) = Counter(own[own != label].tolist()).most_common(1)
            risks.append(ClassRisk(classes[label], first, second, len(own), classes[rival]))
    return sorted(risks, key=lambda risk: risk.accuracy_after - risk.accuracy_now)


def _basis(how: str, fewest: int, left_out: int) -> str:
    if left_out:
        how += f" The figures leave out {left_out} of the old classes, which cannot be scored."
    noise = min(100, 98 / fewest**0.5)  # the widest 95% interval of a proportion
    held = counted(fewest, "image")
    return f"{how} The smallest held-out set has {held}, so new images may differ by {noise:.0f} points."
