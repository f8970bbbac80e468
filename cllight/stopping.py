"""SIGTERM and Ctrl-C, as failures that say how to go on. Nothing here needs torch, so it covers a command's start."""

import _thread
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from cllight.errors import StoppedError

# How long training may go on after SIGTERM, to reach a point that can be saved. Docker kills after ten seconds.
GRACE_SECONDS = 5.0
LAST_CALL_SECONDS = 2.0  # work that has no steps to stop between is interrupted this much later
BROKEN_PIPE_STATUS = 141


class Interruption(BaseException):
    """Unwinds the work. It can be raised anywhere, so no ``except Exception`` must take it for a bad file."""


@dataclass
class Signalled:
    number: int
    time: float


@dataclass
class _Watch:
    host_handlers: dict[int, Any] = field(default_factory=dict)
    signalled: Signalled | None = None
    training: bool = False
    unwinding: bool = False
    last_call: threading.Timer | None = None
    clean_ups: list[Callable[[], None]] = field(default_factory=list)


_watch = _Watch()


def signalled() -> Signalled | None:
    """The signal that training should now stop for."""
    return _watch.signalled


def follows_another_rank() -> bool:
    """Known from the start, before the ranks have connected."""
    return os.environ.get("LOCAL_RANK", "0") != "0"


def stopped_by_signal(number: int, advice: str, on_every_rank: bool = False) -> BaseException:
    message = f"stopped by {signal.Signals(number).name}; {advice}"
    if number == signal.SIGINT and not on_every_rank:
        return KeyboardInterrupt(message)
    return StoppedError(message, 128 + number, on_every_rank)


@contextmanager
def stoppable(advice: str) -> Iterator[None]:
    """SIGTERM or a broken pipe raises ``StoppedError``, and Ctrl-C ``KeyboardInterrupt``, with the innermost advice."""
    with _watching():
        try:
            yield
            if _watch.signalled:
                raise Interruption  # it came late, or a finaliser swallowed it
        except BaseException as error:
            if isinstance(error, StoppedError) or (isinstance(error, KeyboardInterrupt) and error.args):
                raise
            # After a signal any error is its doing: a library may wrap it, and a rank fails when its peer has left.
            if _watch.signalled or isinstance(error, KeyboardInterrupt):
                stop = stopped_by_signal(_watch.signalled.number if _watch.signalled else signal.SIGINT, advice)
            elif isinstance(error, BrokenPipeError):
                stop = StoppedError(f"stopped because its output was closed; {advice}", BROKEN_PIPE_STATUS)
            else:
                raise
            while _watch.clean_ups:
                _watch.clean_ups.pop()()
            raise stop from error


@contextmanager
def training() -> Iterator[None]:
    """Here SIGTERM waits for the training loop, which asks ``signalled`` after each step."""
    _watch.training = True
    try:
        yield
    finally:
        _watch.training = False


def unwind_undisturbed() -> None:
    """The work is stopping by itself, so the save that it is making must not be interrupted."""
    _watch.unwinding = _watch.signalled is not None


def when_interrupted(clean_up: Callable[[], None]) -> None:
    """For a stop that the other ranks have not agreed to."""
    if _watch.host_handlers:
        _watch.clean_ups.append(clean_up)


def _on_signal(number: int, frame: FrameType | None) -> None:
    first = _watch.signalled is None
    _watch.signalled = _watch.signalled or Signalled(number, time.monotonic())
    # The other ranks leave it to the first to stop them, so that there is one message.
    follower = follows_another_rank()
    hurried = number == signal.SIGINT and not follower
    wait = GRACE_SECONDS + LAST_CALL_SECONDS * (1 + follower) if _watch.training or follower else 0
    if hurried or (time.monotonic() >= _watch.signalled.time + wait and not _watch.unwinding):
        _watch.unwinding = True
        raise Interruption
    if first:
        _watch.last_call = threading.Timer(wait + 0.1, _thread.interrupt_main, [number])
        _watch.last_call.daemon = True
        _watch.last_call.start()


@contextmanager
def _watching() -> Iterator[None]:
    if _watch.host_handlers or threading.current_thread() is not threading.main_thread():
        yield
        return
    # A signal that the host ignores stays ignored, and a host's own meaning for Ctrl-C stands.
    terminate = signal.getsignal(signal.SIGTERM)
    if terminate not in (signal.SIG_IGN, None):
        _watch.host_handlers[signal.SIGTERM] = signal.signal(signal.SIGTERM, _on_signal)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _watch.host_handlers[signal.SIGINT] = signal.signal(signal.SIGINT, _on_signal)
    try:
        yield
    finally:
        received = _watch.signalled
        _stop_watching()
        if received and received.number == signal.SIGTERM and callable(terminate):
            terminate(signal.SIGTERM, None)


def _stop_watching() -> None:
    global _watch
    if _watch.last_call:
        _watch.last_call.cancel()
    for number, handler in _watch.host_handlers.items():
        signal.signal(number, handler)
    _watch = _Watch()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_watching)  # a table's worker watches for itself
