"""The files of a learner that keeps features. The store is the learner; the rest follows from it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from cllight import machine
from cllight.data.own_output import DATABASE_FILE
from cllight.engine.summary import transfer
from cllight.files import write_text
from cllight.learner.home import Home
from cllight.learner.photos.state import State
from cllight.learner.photos.store import Store, discard_partial, open_store
from cllight.runs.plots import draw_matrix, save_figure
from cllight.runs.results import write_results


@dataclass(frozen=True)
class PhotoFolder(Home):
    @property
    def database(self) -> Path:
        return self.path / DATABASE_FILE

    def _reports(self) -> list[Path]:
        return [self.results, self.matrix_picture, self.config]

    @contextmanager
    def changing(self) -> Iterator[Store]:
        """The caller holds the lock, and calls ``withdraw_reports`` before it writes and ``report`` afterwards."""
        discard_partial(self.path)
        with open_store(self.path, writes=True) as store:
            yield store

    def withdraw_reports(self) -> None:
        """So that a kill leaves none that is out of date."""
        for path in (self.results, self.matrix_picture):
            path.unlink(missing_ok=True)

    def report(self, state: State) -> None:
        record, classes = state.record, state.holdings.classes
        write_text(self.config, record.config)
        save_figure(draw_matrix(record.matrix, record.tasks), self.matrix_picture)
        figures = transfer([row[-1] for row in record.matrix], record.matrix[-1])
        if state.grades.unscored:
            figures |= {"acc": None, "first_pass_acc": None}  # they would pass for figures on all classes
        photos = state.holdings.photos
        taught = sorted((key, photo.label) for key, photo in photos.items() if photo.role == "train")
        kept = sum(photo.kept for photo in photos.values())
        details = {
            "matrix": record.matrix,
            "classes": classes,
            "unscored_classes": [classes[output] for output in state.grades.unscored],
            **dict.fromkeys(("stored_examples", "examples_kept", "held_out_examples"), kept),
            "head": asdict(state.grades.settings),
            "notes": record.notes,
            "tasks": [{"name": name} for name in record.tasks],
            "data_fingerprint": hashlib.sha256(repr(taught).encode()).hexdigest()[:16],
            "device": record.device,
            "versions": machine.versions(),
        }
        write_results(self.results, figures | details)

    def set_aside(self) -> None:
        self._move_aside([*self._reports(), self.database])

    def remove(self) -> None:
        for path in (*self._reports(), self.database):
            path.unlink(missing_ok=True)
        self._remove_network()
