"""Train a task apart from the learner, where a killed call resumes and where a forecast's work can be taken over."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import yaml

from cllight import machine
from cllight.engine.checkpoint_file import load_checkpoint
from cllight.errors import CllightError, DamagedError, DivergedError
from cllight.files import write_text
from cllight.learner import rehearsals
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.scores import Scorer, tell
from cllight.methods.loading import STREAM_KEY
from cllight.runs.checkpoint import AtomicCheckpointIO
from cllight.runs.code import CLLIGHT, UserCode
from cllight.runs.fit import Fit
from cllight.runs.identity import TRAINER_SETTINGS, acting_callbacks

JOB_FORMAT = 2
MARKER = "job"


def train_task(fit: LearnerFit) -> Scorer:
    """For ``learn``. It goes on from a rehearsal of the same call, or else from where that call was killed."""
    job = _job(fit)
    if fit.trainer.is_global_zero and not _take_over_rehearsal(fit, job):
        if fit.folder.checkpoint.exists() and not _is_for(job, fit.workshop):
            tell(fit.trainer, "starting afresh: the learn that was stopped had other images, options or code")
        _clear_unless_for(job, fit.workshop)
    return _train(fit)


def rehearse_task(fit: LearnerFit) -> Scorer:
    """For ``forecast``. Its scorer has no answers if an earlier call had finished."""
    if fit.trainer.is_global_zero:
        # Other nodes have their own caches, and could not resume from this one.
        if fit.trainer.num_nodes > 1 or not _is_sound(fit.folder.checkpoint):
            shutil.rmtree(fit.workshop, ignore_errors=True)
        _clear_unless_for(_rehearsed_job(fit), fit.workshop)
    return _train(fit)


def _job(fit: LearnerFit) -> str:
    stream = fit.datamodule
    return _digest(fit.dump(), stream.description(), stream.source_digest, stream.tasks[-1].name, fit.code_record)


def _rehearsed_job(fit: LearnerFit) -> str:
    """Also what a call that resumes may change: nobody expects that of a call that has not begun."""
    settings = yaml.safe_load(Fit.dump(fit))
    callbacks, trainer = acting_callbacks(settings), [settings["trainer"][name] for name in TRAINER_SETTINGS]
    own_code = [hashlib.sha256(path.read_bytes()).digest() for path in sorted(CLLIGHT.rglob("*.py"))]
    code = own_code, UserCode(callbacks).digests, machine.versions()
    loggers = [type(logger).__name__ for logger in fit.trainer.loggers]
    return _digest(_job(fit), fit.datamodule.notes, trainer, callbacks, loggers, code)


def _digest(*parts: object) -> str:
    return f"{JOB_FORMAT} {hashlib.sha256(ascii(parts).encode()).hexdigest()}"


def _is_for(job: str, workshop: Path) -> bool:
    return (workshop / MARKER).exists() and (workshop / MARKER).read_bytes() == job.encode()


def _clear_unless_for(job: str, workshop: Path) -> None:
    if not _is_for(job, workshop):
        shutil.rmtree(workshop, ignore_errors=True)
    write_text(workshop / MARKER, job)


def _is_sound(checkpoint: Path) -> bool:
    with suppress(DamagedError):
        return bool(load_checkpoint(checkpoint))
    return False


def _take_over_rehearsal(fit: LearnerFit, job: str) -> bool:
    """One that is damaged, or still under way, is passed over."""
    found = rehearsals.all_of(fit.learner.checkpoint)
    wanted = _rehearsed_job(fit) if found else ""
    for rehearsal in found:
        with suppress(CllightError), rehearsal.locked():
            if _is_for(wanted, rehearsal.workshop):
                _move_in(rehearsal, fit, job)
                return True
    return False


def _move_in(rehearsal: rehearsals.Rehearsal, fit: LearnerFit, job: str) -> None:
    checkpoint = load_checkpoint(rehearsal.workshop / fit.folder.checkpoint.name)
    checkpoint[STREAM_KEY]["events"] = fit.datamodule.events  # the task is learnt now, not when it was forecast
    shutil.rmtree(fit.workshop, ignore_errors=True)
    AtomicCheckpointIO().save_checkpoint(checkpoint, fit.folder.checkpoint)
    for path in rehearsal.files():
        if path.name not in (MARKER, fit.folder.checkpoint.name):
            shutil.copyfile(path, fit.workshop / path.name)
    write_text(fit.workshop / MARKER, job)
    shutil.rmtree(rehearsal.workshop)
    tell(fit.trainer, "going on from the forecast's rehearsal")


def _train(fit: LearnerFit) -> Scorer:
    fit.trainer.strategy.barrier()
    start = next((path for path in (fit.folder.checkpoint, fit.learner.checkpoint) if path.exists()), None)
    scorer = Scorer(fit.model, fit.datamodule)
    fit.trainer.callbacks.append(scorer)  # type: ignore[attr-defined]
    try:
        fit.train_from(start)
    except CllightError as error:
        if fit.trainer.is_global_zero and (isinstance(error, DivergedError) or not fit.folder.checkpoint.exists()):
            shutil.rmtree(fit.workshop)
        raise
    return scorer
