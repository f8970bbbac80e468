"""What is recorded about a finished task."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from cllight import machine
from cllight.cursor import Cursor
from cllight.data import Examples, Stream
from cllight.engine.contract import Learning
from cllight.engine.own_state import OwnState
from cllight.errors import require
from cllight.model.evaluation import Marked, Score
from cllight.networks.backbone import Backbone
from cllight.networks.classifier import Statistics

Scores = list[float | None]


def plain(value: Any, name: str = "measurements") -> Any:
    """As numbers, text, lists and dictionaries, which is all that results.json can hold."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return plain(value.tolist(), name)
    if isinstance(value, dict):
        return {str(plain(key, name)): plain(entry, f"{name}[{key!r}]") for key, entry in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(entry, name) for entry in value]
    allowed = value is None or type(value) in (bool, int, float, str)
    require(
        allowed, f"{name} holds a {type(value).__name__}; use numbers, text, arrays, tensors, lists or dictionaries"
    )
    return value


def _checked(score: Score, task: int) -> Score:
    require(not math.isnan(score.loss), f"the scores on task {task + 1} are not numbers (NaN)")
    return score


def accuracies(method: Learning, split: str, first: int = 0, statistics: Statistics | None = None) -> Scores:
    """On each task so far from ``first``; None where it has no such examples."""
    found: Scores = []
    for task in method.stream.tasks[: method.task.index + 1][first:]:
        examples = getattr(task, split)
        score = _checked(method.evaluate(task.index, examples, statistics), task.index) if len(examples) else None
        found.append(score.accuracy if score else None)
    return found


def scored_row(stream: Stream, last: int, evaluate: Callable[[int, Examples], Score]) -> dict[str, Any]:
    """The accuracy on each task up to ``last``, and what else the pooled and task-IL figures need."""
    scores = [_checked(evaluate(task.index, task.test), task.index) for task in stream.tasks[: last + 1]]
    row: dict[str, Any] = {"accuracy": [score.accuracy for score in scores]}
    marked = [score for score in scores if isinstance(score, Marked)]  # a method's own evaluate may give less
    if stream.scenario != "task" and len(marked) == len(scores):
        row["task_il_accuracy"] = [score.task_il_accuracy for score in marked]
    if early := stream.early_tests(last):
        row["early_tests"] = [[_checked(evaluate(last, part), last).accuracy, len(part)] for part in early]
    return row


def task_scalars(accuracy: Scores) -> dict[str, float]:
    """For a logger."""
    return {f"accuracy/task {number:02}": score for number, score in enumerate(accuracy, 1) if score is not None}


def further_scores(method: Learning) -> dict[str, Scores]:
    scores, learnt = {}, method.stream.tasks[: method.task.index + 1]
    last = len(learnt) == method.stream.stop
    if method.model.settings.batch_statistics and method.model.net.norms:
        # ACC and BWT need only the diagonal and the last row.
        scores["stored_statistics_accuracy"] = accuracies(method, "test", 0 if last else -1, "stored")
    if last and all(len(task.validation) for task in learnt):
        scores["validation_accuracy"] = accuracies(method, "validation")
    return scores


def task_record(method: Learning, cursor: Cursor, own_state: OwnState, test_seconds: float) -> dict[str, Any]:
    state = [value for name, value in method.state_dict().items() if not name.startswith(("net.", "diagnostics."))]
    record = {
        "name": method.task.name,
        "epochs": cursor.task_epochs,
        "steps": cursor.task_steps,
        "train_seconds": cursor.train_seconds,
        "boundary_seconds": cursor.boundary_seconds + test_seconds,
        "test_seconds": cursor.test_seconds + test_seconds,
        "stored_examples": cursor.stored_examples,
        "examples_kept": int(method.stored_examples()),
        "state_bytes": sum(value.nbytes for value in state if isinstance(value, Tensor)) + own_state.bytes_held(),
        "measurements": plain(method.measurements),
    }
    if isinstance(body := method.model.net.body, Backbone) and not body.frozen:
        record["backbone_bytes"] = body.bytes_learnt()
    return record | machine.peak_memory(method.device) | ({"tests": cursor.tests} if method.stream.test_every else {})
