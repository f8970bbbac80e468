"""Correct a learner of either kind: rename or merge classes, and forget photos, classes or tasks."""

import os
from collections.abc import Sequence
from pathlib import Path

from cllight.data.listing import class_name
from cllight.distributed import on_first_rank
from cllight.errors import require
from cllight.learner import corrections as of_checkpoint
from cllight.learner.advice import AFTER_CORRECTION
from cllight.learner.photos import corrections as of_features
from cllight.learner.photos.folder import PhotoFolder
from cllight.learner.store import LearnerFolder
from cllight.runs.process import library_call
from cllight.serving.database import keeps_features


@library_call(AFTER_CORRECTION)
def rename(run: str | Path, old: str, new: str, *, merge: bool = False) -> list[str]:
    """Give the class ``old`` a new name or, with ``merge``, join it to the class ``new``. Returns what was done."""
    run, change = Path(run), (class_name(old), class_name(new), merge)
    if keeps_features(run):
        return on_first_rank(lambda: of_features.rename(PhotoFolder(run), *change))
    return on_first_rank(lambda: of_checkpoint.rename(LearnerFolder(run), *change))


@library_call(AFTER_CORRECTION)
def forget(
    run: str | Path, *paths: str | Path, classes: str | Sequence[str] = (), tasks: str | Sequence[str] = ()
) -> list[str]:
    """Remove for good the photos at or under ``paths``, and those of ``classes`` and ``tasks``. Says what went."""
    require(paths or classes or tasks, "say what to forget: paths of photos or folders, --class NAME or --task NAME")
    require(all(isinstance(path, str | os.PathLike) for path in paths), "give each path as an argument of its own")
    aside = LearnerFolder(Path(run))
    require(
        aside.holds_learner() or not aside.removed.exists(),
        f"{run} holds no learner, but one that was undone lies in {aside.removed}; delete that folder to be rid of it",
    )
    run, what = Path(run), ([*map(str, paths)], _names(classes), _names(tasks))
    if keeps_features(run):
        return on_first_rank(lambda: of_features.forget(PhotoFolder(run), *what))
    return on_first_rank(lambda: of_checkpoint.forget(LearnerFolder(run), *what))


def _names(given: str | Sequence[str]) -> list[str]:
    return [class_name(name) for name in ([given] if isinstance(given, str) else given)]
