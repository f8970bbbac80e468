"""A run's figures, from the records of its tasks."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any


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


def summarise(history: Sequence[dict[str, Any]]) -> dict[str, Any]:
    matrix = [record["accuracy"] for record in history]
    results: dict[str, Any] = transfer([row[-1] for row in matrix], matrix[-1]) | {"matrix": matrix}
    last = history[-1]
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
