"""A run's figures, from the records of its tasks."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from cllight.data import Stream


def transfer(first_pass: Sequence[float | None], final: Sequence[float | None]) -> dict[str, float | None]:
    """ACC, BWT and forgetting from each task's accuracy when it was learnt and at the end. None where unknown."""
    pairs = [
        (first, last) for first, last in zip(first_pass, final, strict=True) if first is not None and last is not None
    ]
    known = {"acc": _mean(final), "bwt": None, "forgetting": None, "first_pass_acc": _mean(first_pass)}
    if len(pairs) < len(final):
        return known
    bwt = fmean([last - first for first, last in pairs[:-1]] or [0.0])
    return known | {"bwt": bwt, "forgetting": 0.0 - bwt}


def _mean(scores: Sequence[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return fmean(known) if len(known) == len(scores) else None


def sizes_of_tests(stream: Stream) -> list[int] | None:
    """None for a learner, whose scores weigh classes and not images, and so cannot be pooled."""
    return None if stream.balances_classes else [len(task.test) for task in stream.tasks]


def pooled_accuracy(row: dict[str, Any], sizes: Sequence[int]) -> float:
    """Over every test image of the classes seen so far."""
    parts = [*zip(row["accuracy"], sizes, strict=False), *row.get("early_tests", ())]
    return 100 * sum(round(accuracy * count / 100) for accuracy, count in parts) / sum(count for _, count in parts)


def max_forgetting(matrix: Sequence[Sequence[Any]]) -> float | None:
    """An old task's best earlier accuracy minus its last, averaged. None where a score is unknown."""
    columns = [[row[task] for row in matrix[task:]] for task in range(len(matrix) - 1)]
    if any(None in column for column in columns):
        return None
    return fmean([max(column[:-1]) - column[-1] for column in columns] or [0.0])


def incremental_metrics(rows: Sequence[dict[str, Any]], sizes: Sequence[int] | None) -> dict[str, Any]:
    """``rows`` has the tests after each task, and ``sizes`` each task's number of test images."""
    pooled = [pooled_accuracy(row, sizes) for row in rows] if sizes else None
    metrics = {
        "pooled_acc": pooled and pooled[-1],
        "average_incremental_acc": pooled and fmean(pooled),
        "max_forgetting": max_forgetting([row["accuracy"] for row in rows]),
        "pooled_acc_by_task": pooled,
    }
    return metrics | ({"task_il_acc": fmean(rows[-1]["task_il_accuracy"])} if "task_il_accuracy" in rows[-1] else {})


def _anytime(history: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A task that was learnt without steps on its images leaves a gap in the curve, which then has no area."""
    tests = [test for record in history for test in record["tests"] or ()]
    whole = tests and all(record["tests"] is not None for record in history)
    return {"anytime_auc": fmean(test["pooled_acc"] for test in tests) if whole else None, "anytime": tests}


def without_forgotten(history: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """A learner's forgotten task keeps its place in the history, but has no row or column in what is reported."""
    left = [task for task, record in enumerate(history) if not record.get("forgotten")]

    def narrowed(entries: dict[str, Any], key: str) -> dict[str, Any]:
        row = entries.get(key)
        return entries | {key: [row[task] for task in left if task < len(row)]} if row else entries

    records = (narrowed(history[task], "accuracy") for task in left)
    return [record | {"measurements": narrowed(record["measurements"], "accuracy_before")} for record in records]


def summarise(history: Sequence[dict[str, Any]], sizes: Sequence[int] | None = None) -> dict[str, Any]:
    history = without_forgotten(history)
    matrix = [record["accuracy"] for record in history]
    results: dict[str, Any] = transfer([row[-1] for row in matrix], matrix[-1])
    results |= incremental_metrics(history, sizes) | {"matrix": matrix}
    last = history[-1]
    if "tests" in last:
        results |= _anytime(history)
    if "unscored_classes" in last["measurements"]:
        results["unscored_classes"] = last["measurements"]["unscored_classes"]
    if results.get("unscored_classes"):
        results["acc"] = None  # it would pass for the accuracy on all classes
    if any(record["measurements"].get("unscored_classes") for record in history):
        results["first_pass_acc"] = None
    if len(last.get("stored_statistics_accuracy", ())) == len(history):
        rows = [record["stored_statistics_accuracy"] for record in history]
        results["with_stored_statistics"] = transfer([row[-1] for row in rows], rows[-1])
    if "validation_accuracy" in last:
        results["validation_acc"] = fmean(last["validation_accuracy"])
    if "backbone_bytes" in last:
        results["backbone_bytes"] = last["backbone_bytes"]
    return results | {
        "stored_examples": max(record["stored_examples"] for record in history),
        "examples_kept": last["examples_kept"],
        "state_bytes": last["state_bytes"],
        "peak_memory_bytes": max(record["peak_memory_bytes"] for record in history),
        "peak_gpu_memory_bytes": max(record["peak_gpu_memory_bytes"] for record in history),
        "notes": [note for record in history for note in record["notes"]],
        "tasks": [
            {
                key: record[key]
                for key in ("name", "epochs", "steps", "train_seconds", "boundary_seconds", "test_seconds")
            }
            | record["measurements"]
            for record in history
        ],
    }
