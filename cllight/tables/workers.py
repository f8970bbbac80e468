"""Long-lived worker processes. One that dies takes only its own job with it."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import torch

from cllight.stopping import GRACE_SECONDS, LAST_CALL_SECONDS

Job = TypeVar("Job")


class WorkerDied(Exception):
    pass


class OutOfTime(Exception):
    pass


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _serve(work: Callable[[Any, int], Any], slot: int, pipe: Connection, inherited: list[Connection]) -> None:
    for end in inherited:
        end.close()  # or this worker would never see its parent go
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            pipe.send(work(pipe.recv(), slot))


class Workers:
    """``work(job, slot)`` runs in up to ``count`` processes, until ``deadline`` on the monotonic clock."""

    def __init__(self, work: Callable[[Any, int], Any], count: int, deadline: float | None = None) -> None:
        self.work, self.count, self.deadline = work, count, deadline
        # Forking saves each worker the seconds that importing torch takes.
        self.forking = sys.platform == "linux" and not torch.cuda.is_initialized()
        self.context: Any = multiprocessing.get_context("fork" if self.forking else "spawn")
        self.running: dict[int, tuple[Any, Connection]] = {}

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        """A cell that is terminated saves the epoch under way, if that ends soon."""
        for process, pipe in self.running.values():
            process.terminate()
            pipe.close()
        patience = time.monotonic() + GRACE_SECONDS + LAST_CALL_SECONDS + 1
        for process, _pipe in self.running.values():
            process.join(max(0, patience - time.monotonic()))
            process.kill()
            process.join()

    def _pipe_to(self, slot: int) -> Connection:
        if slot not in self.running:
            ours, theirs = self.context.Pipe()
            inherited = [ours, *(pipe for _, pipe in self.running.values())] if self.forking else []
            process = self.context.Process(target=_serve, args=(self.work, slot, theirs, inherited), daemon=True)
            process.start()
            theirs.close()
            self.running[slot] = process, ours
        return self.running[slot][1]

    def _answered(self, pipes: list[Connection]) -> list[Any]:
        left = None if self.deadline is None else self.deadline - time.monotonic()
        if (left is not None and left <= 0) or not (ready := wait(pipes, left)):
            raise OutOfTime
        return ready

    def map(self, jobs: Iterable[Job], payload: Callable[[Job], Any]) -> Iterator[tuple[Job, Any]]:
        """Each job with its result, or with a ``WorkerDied``, in order of completion."""
        waiting, idle = deque(jobs), deque(range(self.count))
        busy: dict[Any, tuple[int, Job]] = {}
        while waiting or busy:
            while waiting and idle:
                slot, job = idle.popleft(), waiting.popleft()
                busy[self._pipe_to(slot)] = slot, job
                with suppress(OSError):
                    self._pipe_to(slot).send(payload(job))
            for pipe in self._answered(list(busy)):
                slot, job = busy.pop(pipe)
                idle.append(slot)
                try:
                    result = self.running[slot][1].recv()
                except (EOFError, OSError):
                    process, _ = self.running.pop(slot)
                    process.join()
                    result = WorkerDied(f"its worker died with status {process.exitcode}")
                yield job, result
