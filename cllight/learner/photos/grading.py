"""Choose the head's settings, and score and calibrate it, all by leaving photos out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cllight.data.sample import SAMPLE
from cllight.heads import scoring
from cllight.heads.choosing import choose
from cllight.heads.whitened import Settings
from cllight.learner.assessment import why_no_confidence
from cllight.learner.calibration import calibrated_scale, familiarity
from cllight.learner.photos.holdings import Holdings
from cllight.learner.photos.scoring import Roll, Scorer
from cllight.learner.scorecard import Answers
from cllight.serving.stored import Choice


@dataclass(frozen=True)
class Grades:
    """The lists have an entry for each task."""

    settings: Settings
    overall: Choice
    choices: list[Choice]
    accuracy: list[float | None]
    left_out: list[list[int]]  # the task's classes that its accuracy can say nothing of
    unscored: list[int]  # the classes that no accuracy can include
    sampled: bool  # whether there were more photos to score than were scored

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Grades":
        parts: dict[str, Any] = {
            "settings": Settings(**fields["settings"]),
            "overall": Choice(**fields["overall"]),
            "choices": [Choice(**choice) for choice in fields["choices"]],
        }
        return Grades(**fields | parts)


def chosen_settings(roll: Roll, widths: Sequence[int], regularisation: float | None, last: Grades | None) -> Settings:
    """A learner that keeps no photo to choose by stays as it was."""
    sample = roll.to_choose_by()
    if last and roll.holdings.unkept and not len(sample):
        return last.settings
    return choose(roll.sums, widths, roll.features(sample), roll.labels[sample], regularisation)


def outputs_by_task(holdings: Holdings, tasks: Sequence[str]) -> list[list[int]]:
    found: dict[str, set[int]] = {name: set() for name in tasks}
    for photo in holdings.photos.values():
        if photo.label in holdings.outputs:
            found[photo.task].add(holdings.outputs[photo.label])
    return [sorted(outputs) for outputs in found.values()]


class _Evidence:
    """Gathers what one choice of classes is calibrated on, as the answers stream past."""

    def __init__(self, roll: Roll, outputs: list[int], places: Tensor) -> None:
        self.outputs, self.columns = outputs, torch.tensor(outputs, dtype=torch.long)
        self.labels = roll.labels[places]
        self.places, self.rows = places.sort()
        self.scores, self.nearest = torch.empty(len(places), len(outputs)), torch.empty(len(places), 1)
        self.predicted = torch.empty_like(self.labels)  # among all classes

    def add(self, batch: Tensor, answers: scoring.Answers) -> None:
        if (own := torch.isin(batch, self.places)).any():
            rows, scores = self.rows[torch.searchsorted(self.places, batch[own])], answers.scores[own]
            self.scores[rows], self.predicted[rows] = scores[:, self.columns].float(), scores.argmax(1)
            self.nearest[rows] = answers.cosines[own][:, self.columns].amax(1, keepdim=True).float()

    def accuracy(self) -> float | None:
        return Answers(self.labels, self.predicted).accuracy()

    def choice(self, unscored: list[int]) -> Choice:
        labels = torch.searchsorted(self.columns, self.labels)
        why_none = why_no_confidence(len(self.outputs), len(unscored)) if self.outputs else "it has no class"
        scale = None if why_none else calibrated_scale(self.scores, labels)
        return Choice(self.outputs, scale, why_none, len(labels), familiarity(self.nearest, labels))


def grade(scorer: Scorer, tasks: Sequence[str]) -> Grades:
    roll = scorer.roll
    scored, scored_by_task = roll.scored(), roll.scored_by_task()
    sample, task_samples = scored[:SAMPLE], roll.scored_by_task(SAMPLE)
    overall = _Evidence(roll, list(range(len(roll.holdings.classes))), sample)
    by_task = [_Evidence(roll, *task) for task in zip(outputs_by_task(roll.holdings, tasks), task_samples, strict=True)]
    for batch, answers in scorer.answers(torch.cat([sample, *task_samples]).unique()):
        for evidence in (overall, *by_task):
            evidence.add(batch, answers)

    def missing(evidence: _Evidence, places: Tensor) -> list[int]:
        return sorted(set(evidence.outputs) - set(roll.labels[places].tolist()))

    unscored, left_out = missing(overall, scored), [*map(missing, by_task, scored_by_task)]
    return Grades(
        scorer.solved.settings,
        overall.choice(unscored),
        [evidence.choice(classes) for evidence, classes in zip(by_task, left_out, strict=True)],
        [evidence.accuracy() for evidence in by_task],
        left_out,
        unscored,
        sum(map(len, task_samples)) < sum(map(len, scored_by_task)),
    )
