"""A learner's folder. ``last.ckpt`` is the learner, and one rename of it makes or takes back any change."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cllight.engine.checkpoint_file import load_checkpoint
from cllight.engine.summary import summarise, without_forgotten
from cllight.errors import DamagedError, require
from cllight.files import atomic_write, write_text
from cllight.learner import rehearsals
from cllight.learner.home import Home
from cllight.methods.loading import STREAM_KEY
from cllight.runs.checkpoint import AtomicCheckpointIO
from cllight.runs.folder import RunFolder
from cllight.runs.plots import draw_history, save_figure
from cllight.runs.results import write_results
from cllight.serving.graphs import discard
from cllight.text import counted

UNDO_STEPS = 3
Checkpoint = dict[str, Any]


def history_of(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    return checkpoint["state_dict"]["_extra_state"]["history"]


def events_of(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """Each learn, rename and forget. A change's step is its place among them, from 1."""
    return checkpoint[STREAM_KEY]["events"]


def summary_of(correction: dict[str, Any]) -> str:
    if correction["command"] == "rename":
        return f"{correction['old']} {'merged into' if correction['merge'] else 'to'} {correction['new']}"
    return counted(correction["images"], "photo")


@dataclass(frozen=True)
class LearnerFolder(Home):
    @property
    def workshop(self) -> Path:
        """Where a task is trained until it is done."""
        return self.path / ".learning"

    def kept_states(self) -> dict[int, Path]:
        """The learner as it was before each of its last steps."""
        return {int(path.stem.rpartition("-")[2]): path for path in self.removed.parent.glob("before-*-*[0-9].ckpt")}

    def _pictures_before(self, step: int) -> Path:
        return self.path / "undo" / f"pictures-before-task-{step}"

    def _remove_pictures(self) -> None:
        for path in self.pictures():
            path.unlink()

    def _events(self, task: int) -> list[Path]:
        return list(self.path.glob(f"events.out.tfevents.*.task-{task}"))

    def version(self) -> tuple[int, int] | None:
        """Changes whenever the learner does. None where there is no learner."""
        if not self.checkpoint.exists():
            return None
        status = self.checkpoint.stat()
        return status.st_ino, status.st_mtime_ns

    def load(self, kept_state: Path | None = None) -> Checkpoint:
        require(self.checkpoint.exists(), f"{self.path} holds no learner; cllight learn makes one")
        advice = "restore it from a copy" + ("" if kept_state else ", or go back one task with cllight undo")
        checkpoint = load_checkpoint(kept_state or self.checkpoint, advice)
        require(STREAM_KEY in checkpoint, f"{self.path} holds a benchmark run, not a learner")
        return checkpoint

    def commit(self, trained: RunFolder, task: int, step: int) -> None:
        """Make the checkpoint in ``trained`` the learner. ``task`` counts from 1."""
        if step > 1:
            self._keep_state("task", step)
        self._become(trained.checkpoint)
        self._remove_pictures()
        for path in trained.path.glob("*.png"):
            os.replace(path, self.path / path.name)
        for path in trained.path.glob("events.out.tfevents.*"):
            os.replace(path, self.path / f"{path.name}.task-{task}")
        for name in (self.config.name, self.results.name):  # last, since missing results show that this was cut short
            os.replace(trained.path / name, self.path / name)
        self._drop_state(step - UNDO_STEPS)
        shutil.rmtree(self.workshop)

    def rewrite(self, checkpoint: Checkpoint) -> None:
        """After a rename, which can be undone."""
        step, staged = len(events_of(checkpoint)), self._staged(checkpoint)
        self._keep_state("rename", step)
        shutil.rmtree(self.workshop, ignore_errors=True)
        self._become(staged)
        self._report(checkpoint, draws=self.matrix_picture.exists())
        self._drop_state(step - UNDO_STEPS)

    def rewrite_for_good(self, checkpoint: Checkpoint, spared: Path | None) -> None:
        """All else that may hold what is forgotten goes first, so none of it outlives the old checkpoint.

        ``spared`` is a kept state that holds none of it, and that a killed call would need again.
        """
        staged, draws = self._staged(checkpoint), self.matrix_picture.exists()
        traces = [self.results, self.workshop, *self.pictures(), *self.removed.parent.glob("*")]
        for path in (*traces, *self.path.glob("events.out.tfevents.*"), *self.path.glob(".*.partial")):
            if path.is_dir():
                shutil.rmtree(path)
            elif path != spared:
                path.unlink(missing_ok=True)
        self._become(staged)
        discard(self.path)  # a reader may have converted the old checkpoint again in the meantime
        shutil.rmtree(self.removed.parent, ignore_errors=True)
        self._report(checkpoint, draws)

    def _staged(self, checkpoint: Checkpoint) -> Path:
        """Written before anything else is touched, in case the disk is full."""
        path = self.path / ".corrected.ckpt"
        AtomicCheckpointIO().save_checkpoint(checkpoint, path)
        return path

    def _become(self, checkpoint: Path) -> None:
        rehearsals.discard_all_of(self.checkpoint)
        self.results.unlink(missing_ok=True)
        discard(self.path)
        os.replace(checkpoint, self.checkpoint)
        discard(self.path)  # ``load`` takes no lock, and may just have converted the old one

    def _keep_state(self, change: str, step: int) -> None:
        self._drop_state(step)  # a killed call's
        with (
            self.checkpoint.open("rb") as now,
            atomic_write(self.path / "undo" / f"before-{change}-{step}.ckpt") as kept,
        ):
            shutil.copyfileobj(now, kept)
        self._pictures_before(step).mkdir()
        for path in self.pictures():
            shutil.copy(path, self._pictures_before(step))

    def _drop_state(self, step: int) -> None:
        if path := self.kept_states().get(step):
            path.unlink()
        shutil.rmtree(self._pictures_before(step), ignore_errors=True)

    def mend_reports(self, checkpoint: Checkpoint) -> None:
        """If a kill left them missing, or those of another checkpoint."""
        if self.tasks_in_results() != len(without_forgotten(history_of(checkpoint))):
            self._remove_pictures()
            self._report(checkpoint)

    def _report(self, checkpoint: Checkpoint, draws: bool = True) -> None:
        """Write the files that follow from a checkpoint."""
        write_text(self.config, checkpoint["config"])
        if draws:
            save_figure(draw_history(without_forgotten(history_of(checkpoint))), self.matrix_picture)
        write_results(self.results, summarise(history_of(checkpoint)) | checkpoint["provenance"])

    def undo(self) -> str:
        """Returns the name of the task that was taken back, or says which rename was."""
        kept = self.kept_states()
        try:
            step, name = _last_change(self.load())
        except DamagedError:
            if not kept:
                raise
            step, name = max(kept), "the damaged last task"
        used_up = f"{self.path} keeps only its last {UNDO_STEPS} states, and those are used up"
        require(step == 1 or step in kept, used_up)
        checkpoint = self.load(kept[step]) if step > 1 else None
        shutil.rmtree(self.workshop, ignore_errors=True)
        if not checkpoint:
            self._set_aside()
            return name
        for path in (self.results, *self._events(len(history_of(checkpoint)) + 1), *self.pictures(), self.config):
            path.unlink(missing_ok=True)
        self._become(kept[step])
        self._report(checkpoint)
        for path in self._pictures_before(step).glob("*.png"):
            if path.name != self.matrix_picture.name:
                os.replace(path, self.path / path.name)
        self._drop_state(step)
        return name

    def _set_aside(self) -> None:
        rehearsals.discard_all_of(self.checkpoint)
        discard(self.path)
        self._move_aside([*self._events(1), *self.pictures(), self.results, self.config, self.checkpoint])


def _last_change(checkpoint: Checkpoint) -> tuple[int, str]:
    """Its step and its name."""
    step, event = len(events_of(checkpoint)), events_of(checkpoint)[-1]
    require(event["command"] != "forget", "the last change was a forget, which cannot be undone")
    if event["command"] == "learn":
        return step, history_of(checkpoint)[-1]["name"]
    return step, f"rename ({summary_of(event)})"
