"""A run folder belongs to one configuration and, at any moment, to one process."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cllight.errors import CllightError, require
from cllight.files import write_text
from cllight.runs.plots import is_run_picture
from cllight.runs.results import read_results

CODE_FORMAT = 1
UNSTAMPED_PICTURES = (  # those that checkpoint formats 1 and 2 came with
    *("accuracy_matrix", "eigenvalues", "ranks", "hard_scales", "soft_scales"),
    *("forgetting_energy", "drift_split", "principal_angles", "coupling", "predicted_drift"),
)
Code = dict[str, dict[str, str]]  # for the "model" and for the "callbacks", a digest of each of the user's modules


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def checkpoint(self) -> Path:
        return self.path / "last.ckpt"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    @property
    def code(self) -> Path:
        return self.path / "code.json"

    def after_task(self, task: int) -> Path:
        """The model that ``--keep_each_task`` keeps. ``task`` counts from 1."""
        return self.path / f"after-task-{task}.ckpt"

    def kept_models(self) -> list[Path]:
        return [path for path in self.path.glob("after-task-*.ckpt") if re.fullmatch(r"after-task-\d+", path.stem)]

    def pictures(self) -> list[Path]:
        """Those that a method drew, of whatever name, and none of the user's."""
        return [path for path in self.path.glob("*.png") if path.stem in UNSTAMPED_PICTURES or is_run_picture(path)]

    def holds_work(self) -> bool:
        """A run that saved nothing, perhaps because it diverged at once, has nothing to lose."""
        return self.checkpoint.exists() or self.results.exists() or bool(self.kept_models())

    def recorded_code(self) -> Code | None:
        """None for a run from before code was recorded."""
        if not self.code.exists():
            return None
        try:
            record = json.loads(self.code.read_bytes())
            require(record["format"] <= CODE_FORMAT, f"{self.code} was written by a newer cllight; upgrade to open it")
            return {"model": dict(record["model"]), "callbacks": dict(record["callbacks"])}
        except (ValueError, KeyError, TypeError) as error:
            raise CllightError(f"{self.code} is damaged; delete it if your code is as it was when it ran") from error

    def record_code(self, code: Code) -> None:
        write_text(self.code, json.dumps({"format": CODE_FORMAT, **code}, indent=1) + "\n")

    def work(self) -> list[Path]:
        """The run's own files. The checkpoint is last, so that a kill in deleting them leaves a run that opens."""
        events = self.path.glob("events.out.tfevents.*")
        return [self.results, *self.pictures(), *events, *self.kept_models(), self.checkpoint]

    def discard_work(self, files: list[Path] | None = None) -> None:
        for path in files or self.work():
            path.unlink(missing_ok=True)

    def tasks_in_results(self) -> int:
        """After a kill, this may differ from the checkpoint's count."""
        try:
            return len(read_results(self.results)["matrix"])
        except CllightError:
            return 0

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """The system releases the lock when its holder dies, so a killed run leaves none behind."""
        lock = FileLock(self.path / ".lock", timeout=-1 if wait else 0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            before = set(self.path.iterdir())
            lock.acquire()
        except Timeout as error:
            raise CllightError(f"another process is writing to {self.path}") from error
        except OSError as error:
            raise CllightError(f"cannot use {self.path} as a run folder: {error.strerror}") from error
        try:
            yield
        finally:
            if sys.platform == "win32":
                lock.release()  # an open file cannot be deleted there
            self._remove_if_unused(None if wait else before)  # others may be waiting on that same file
            lock.release()

    def _remove_if_unused(self, before: set[Path] | None) -> None:
        """A refusal leaves no lock in a folder of other files, and no empty folder."""
        lock = self.path / ".lock"
        with suppress(OSError):
            others = set(self.path.iterdir()) - {lock}
            if not others or others == before:
                lock.unlink(missing_ok=True)
                self.path.rmdir()  # fails unless it is empty
