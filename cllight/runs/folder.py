"""A run folder belongs to one configuration and, at any moment, to one process."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cllight.errors import CllightError
from cllight.runs.results import read_results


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
            lock.acquire()
        except Timeout as error:
            raise CllightError(f"another process is writing to {self.path}") from error
        except OSError as error:
            raise CllightError(f"cannot use {self.path} as a run folder: {error.strerror}") from error
        try:
            yield
        finally:
            with suppress(OSError):
                if [path.name for path in self.path.iterdir()] == [".lock"]:  # refused before anything was written
                    (self.path / ".lock").unlink()
                    self.path.rmdir()
            lock.release()
