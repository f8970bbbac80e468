"""A learner at one moment: its holdings, and the small record that goes with them."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from cllight.heads.scoring import Head
from cllight.learner.photos.grading import Grades, chosen_settings, grade
from cllight.learner.photos.holdings import Holdings
from cllight.learner.photos.scoring import Roll, Scorer
from cllight.serving.stored import Network, Stored


class Change(NamedTuple):
    command: str
    summary: str
    time: str
    task: str | None = None  # the one that it made


@dataclass(frozen=True)
class Record:
    config: str  # the options, as in config.yaml
    regularisation: float | None  # if the user has fixed it
    widths: list[int]  # of the groups of features
    tasks: list[str]
    matrix: list[list[float | None]]  # each task's accuracy after each task; corrections bring the last row up to date
    changes: list[Change]
    notes: list[str]
    grades: Grades | None = None
    device: dict[str, Any] | None = None  # where the backbone last ran

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Record":
        record = Record(**fields)
        changes = [Change(*change) for change in fields["changes"]]
        return replace(record, changes=changes, grades=Grades.from_json(fields["grades"]))

    def noting(self, command: str, summary: str, task: str | None = None) -> "Record":
        change = Change(command, summary, datetime.now(UTC).isoformat(timespec="seconds"), task)
        return replace(self, changes=[*self.changes, change])


@dataclass(frozen=True, eq=False)
class State:
    holdings: Holdings
    record: Record
    network: Network
    solved: Scorer | None = None  # with this state's head, if that need not be solved again

    @property
    def grades(self) -> Grades:
        assert self.record.grades
        return self.record.grades

    @cached_property
    def scorer(self) -> Scorer:
        return self.solved or Scorer(Roll(self.holdings, self.record.tasks), self.record.widths, self.grades.settings)

    def graded(self) -> "State":
        """With the settings and the scores that its holdings call for."""
        record, roll = self.record, Roll(self.holdings, self.record.tasks)
        scorer = Scorer(roll, record.widths, chosen_settings(roll, record.widths, record.regularisation, record.grades))
        grades = grade(scorer, record.tasks)
        matrix = [*record.matrix[: len(record.tasks) - 1], grades.accuracy]
        return State(self.holdings, replace(record, grades=grades, matrix=matrix), self.network, scorer)

    def stored(self) -> Stored:
        head = Head(*(part.float().numpy() for part in self.scorer.solved.head))
        tasks = dict(zip(self.record.tasks, self.grades.choices, strict=True))
        return Stored(self.holdings.classes, self.grades.overall, tasks, self.network, head)
