"""Any early end is a failure that says how to go on, and loses as little as it can."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from support import arguments, assert_same_run, fit, refusal, results, tensors
from test_kills import environment

from cllight import stopping
from cllight.callbacks import TaskCallback
from cllight.cli import main
from cllight.errors import StoppedError
from cllight.methods import Finetune
from cllight.runs import saving
from cllight.runs.checkpoint import load_checkpoint

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")


class Strike(TaskCallback):
    """Acts once, the first time that ``hook`` runs in the second task."""

    def __init__(self, hook: str, act: str = "SIGTERM", rank: int | None = None, task: int = 1):
        self.act, self.rank, self.task = act, rank, task
        setattr(self, hook, self.strike)

    def strike(self, *given, **_):
        method = next(each for each in given if hasattr(each, "cursor"))
        if method.cursor.task != self.task or self.rank not in (None, method.global_rank):
            return
        self.task = None
        if self.act == "should_stop":
            method.trainer.should_stop = True
        elif self.act == "exit":
            sys.exit(0)
        elif self.act == "StopIteration":
            raise StopIteration
        else:
            signal.raise_signal(signal.Signals[self.act.removesuffix(", then hang")])
            while self.act.endswith("hang"):
                time.sleep(0.01)


def strike(hook, act="SIGTERM", **more):
    settings = {"hook": hook, "act": act, **more}
    return "--trainer.callbacks=test_stopping.Strike", *(f"--trainer.callbacks.{k}={v}" for k, v in settings.items())


def saved_place(run):
    cursor = load_checkpoint(Path(run, "last.ckpt"))["state_dict"]["_extra_state"]["cursor"]
    return cursor["task"], cursor["epoch"]


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("whole")
    fit(data, run, "derpp")
    return run


@pytest.fixture(autouse=True)
def saves_are_dear(monkeypatch):
    """Only the last task would be saved, but for a stop."""
    monkeypatch.setattr(saving, "WORK_PER_SAVE", 10**9)
    monkeypatch.setattr(saving, "FREE_SECONDS", 0)
    monkeypatch.setattr(stopping, "GRACE_SECONDS", 600)  # however busy the machine is


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell starts background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("hook", "task", "place"),
    [
        ("setup", 0, (0, 1)),
        ("on_task_start", 1, (1, 1)),
        ("on_train_batch_end", 1, (1, 1)),
        ("on_task_end", 1, (2, 0)),
        ("on_task_end", 2, (3, 0)),
        ("on_train_end", 3, (3, 0)),
    ],
)
def test_sigterm_saves_the_epoch_under_way_and_the_run_resumes_bit_for_bit(data, whole, hook, task, place):
    with pytest.raises(StoppedError, match="stopped by SIGTERM; the same command continues"):
        fit(data, "run", "derpp", *strike(hook, task=task))
    assert saved_place("run") == place
    assert not place[0] or len(results("run")["matrix"]) == place[0]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    fit(data, "run", "derpp", *(strike(hook, task=task) if place[0] == 3 else ()))
    assert_same_run(whole, "run")


def test_sigterm_stops_a_method_that_takes_no_steps(data):
    with pytest.raises(StoppedError, match="SIGTERM"):
        fit(data, "run", "ridge", *strike("on_task_start"))
    assert saved_place("run") == (2, 0)


@pytest.mark.parametrize(("hook", "act"), [("on_train_batch_end", "SIGTERM"), ("on_task_end", "SIGTERM, then hang")])
def test_work_that_outlasts_the_grace_is_given_up(data, whole, monkeypatch, hook, act):
    fit(data, "run", "derpp", "--data.first_tasks=1")
    monkeypatch.setattr(stopping, "GRACE_SECONDS", 0)
    monkeypatch.setattr(stopping, "LAST_CALL_SECONDS", 0.2)
    with pytest.raises(StoppedError, match="SIGTERM"):
        fit(data, "run", "derpp", *strike(hook, act))
    assert saved_place("run") == (1, 0)
    fit(data, "run", "derpp")
    assert_same_run(whole, "run")


def test_each_call_gets_its_own_max_time_and_loses_nothing(data, whole):
    places = []
    for _ in range(5):
        with pytest.raises(StoppedError, match=r"stopped by --trainer\.max_time; the same command continues"):
            fit(data, "run", "derpp", "--trainer.max_time=00:00:00:00")
        places.append(saved_place("run"))
    assert places == [(0, 1), (1, 0), (1, 1), (2, 0), (2, 1)]
    fit(data, "run", "derpp", "--trainer.max_time=00:00:00:00")
    assert_same_run(whole, "run")


@pytest.mark.parametrize(
    ("hook", "act", "status", "cause"),
    [
        ("on_train_batch_end", "SIGINT", 130, "SIGINT"),
        ("on_train_batch_end", "SIGTERM", 143, "SIGTERM"),
        ("on_train_batch_end", "should_stop", 1, "trainer.should_stop"),
        ("on_task_end", "should_stop", 1, "trainer.should_stop"),
        ("on_train_batch_end", "StopIteration", 1, "trainer.should_stop"),
        ("on_task_start", "exit", 1, "SystemExit(0)"),
    ],
)
def test_the_command_fails_with_one_line(data, whole, capsys, hook, act, status, cause):
    with pytest.raises(SystemExit) as exit:
        main(["fit", *arguments(data, "run", "derpp", *strike(hook, act))])
    printed = capsys.readouterr()
    line = exit.value.code if status == 1 else printed.err.strip()
    assert status == 1 or exit.value.code == status
    assert line.startswith(f"cllight: stopped by {cause}") and "the same command continues" in line
    assert "\n" not in line and not printed.out
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    fit(data, "run", "derpp")
    assert_same_run(whole, "run")


class StopsItself(Finetune):
    def configure_callbacks(self):
        return [EarlyStopping("validation/loss")]


@pytest.mark.parametrize(
    ("extra", "replacement"),
    [
        (["--trainer.callbacks=EarlyStopping", "--trainer.callbacks.monitor=loss/total"], "--model.schedule plateau"),
        (["--model=test_stopping.StopsItself"], "--model.schedule plateau"),
        (["--trainer.callbacks=Timer"], "--trainer.max_time"),
    ],
)
def test_lightnings_own_stoppers_are_refused(data, extra, replacement):
    assert replacement in refusal(["fit", *arguments(data, "run", "finetune", *extra)])
    assert not Path("run").exists()


def test_outside_training_a_signal_passes_every_except_clause_at_once():
    reached = []
    with pytest.raises(StoppedError, match="SIGTERM; inner"), stopping.stoppable("outer"), stopping.stoppable("inner"):
        try:
            signal.raise_signal(signal.SIGTERM)
        except Exception:
            reached.append("handler")
        reached.append("next file")
    assert not reached


def test_the_hosts_own_handler_runs_after_the_save(data):
    seen = []
    before = signal.signal(signal.SIGTERM, lambda *_: seen.append(saved_place("run")))
    try:
        with pytest.raises(StoppedError):
            fit(data, "run", "derpp", *strike("on_train_batch_end"))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert seen == [(1, 1)]


def test_a_fit_runs_off_the_main_thread(data, whole):
    thread = threading.Thread(target=fit, args=(data, "run", "derpp"))
    thread.start()
    thread.join()
    assert_same_run(whole, "run")


def test_a_closed_output_is_a_failure(data):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["fit", *arguments(data, "run", "finetune", "--trainer.enable_progress_bar=true")]
    done = subprocess.run([sys.executable, "-m", "cllight", *command], env=environment(), stderr=writer)
    os.close(writer)
    assert done.returncode == 141


def test_sigterm_to_one_rank_stops_both_at_one_checkpoint(data):
    exact = "--trainer.precision=64-true"
    two = ["--trainer.devices=2", "--trainer.strategy=ddp", *strike("on_train_batch_end", rank=1)]
    command = [sys.executable, "-m", "cllight", "fit", *arguments(data, "run", "er", exact, *two)]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=200)
    assert done.returncode in (143, -signal.SIGKILL), done.stderr  # Lightning kills a rank that outlives a failed one
    assert done.stderr.count("cllight: stopped by SIGTERM") == 1 and "Traceback" not in done.stderr
    assert saved_place("run") == (1, 1)
    fit(data, "run", "er", exact)
    fit(data, "one", "er", exact)
    torch.testing.assert_close(tensors("run"), tensors("one"), rtol=1e-7, atol=1e-8)
