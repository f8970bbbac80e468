"""Teach a learner one more folder, or take the last one back."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cllight.data.listing import Columns
from cllight.distributed import on_first_rank
from cllight.errors import require
from cllight.learner.advice import AFTER_UNDO, KEEP_THE_IMAGES
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.lessons import Lesson, Request, ShowClasses, TaskScore
from cllight.learner.photos import teaching as photos
from cllight.learner.photos.folder import PhotoFolder
from cllight.learner.photos.update import fit_for
from cllight.learner.store import LearnerFolder
from cllight.learner.teaching import teach_checkpoint
from cllight.runs.process import library_call
from cllight.serving.database import keeps_features

log = logging.getLogger("cllight")


def learn(
    run: str | Path,
    folder: str | Path,
    *options: str,
    name: str | None = None,
    skip_problems: bool = False,
    columns: Columns | None = None,
    relabel: bool = False,
) -> list[TaskScore]:
    """Teach the learner in ``run`` the images in ``folder``, making it if need be. ``options`` are those of ``fit``.

    With ``relabel``, the folder's labels replace those under which its images were learnt before.
    """
    return teach(run, Request(Path(folder), name, skip_problems, columns, relabel), options).scores


@library_call(KEEP_THE_IMAGES)
def teach(run: str | Path, request: Request, options: Sequence[str], show_classes: ShowClasses = None) -> Lesson:
    """``learn``, for the command line: it shows the folder's classes before training starts."""
    learner, options = LearnerFolder(Path(run)), [*map(str, options)]
    version = learner.version()
    if keeps_features(learner.path):
        fit = fit_for(PhotoFolder(learner.path), options)
    else:
        require(version or not request.relabel, f"{run} holds no learner, so there is nothing to relabel")
        fit = LearnerFit(learner, learner.load() if version else None, options, learner.workshop)
    require(fit.saves_checkpoints, "a learner has to save its checkpoint")
    if fit.keeps_features:
        return photos.teach(fit, request, show_classes)
    return teach_checkpoint(fit, version, request, show_classes)


@library_call(AFTER_UNDO)
def undo(run: str | Path) -> str:
    """Take back the last change, and return its name. With its only task, the whole learner is set aside."""
    learner = LearnerFolder(Path(run))

    def take_back() -> str:
        require(learner.holds_learner(), f"{run} holds no learner")
        with learner.locked():
            name = photos.undo(PhotoFolder(learner.path)) if keeps_features(learner.path) else learner.undo()
            if not learner.holds_learner():
                log.warning(
                    f"{name} was the only task, so {run} now holds no learner. It was moved to {learner.removed}: "
                    f"move that folder's files back into {run} to restore it, or delete them"
                )
        return name

    return on_first_rank(take_back)
