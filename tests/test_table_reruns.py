"""A table after an edit of the user's code, a restart or a signal."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from test_stopping import saved_place
from test_tables import checkpoint_times, table, written
from test_user_code import edit, project  # noqa: F401

from cllight.cli import main
from cllight.methods import Method
from cllight.runs import saving
from cllight.tables import run
from cllight.tables.code import OneVersion
from cllight.tables.record import with_earlier_cells

ROWS = {"mine": {"method": "finetune", "set": {"model": "mine.method.Scaled"}}, "finetune": {}}


def accuracies(row="mine"):
    return {seed: cell["acc"] for seed, cell in written()[0][row]["cells"].items()}


def test_an_edit_takes_every_old_seed_out_and_undoing_it_brings_them_back(capsys):
    table(ROWS)
    old, plain = accuracies(), accuracies("finetune")
    edit("mine_late.py", new="FACTOR = -1.0")
    table(ROWS, "--only", "finetune")
    assert accuracies() == {} and accuracies("finetune") == plain
    assert "mine_late.py has changed, so the cells of mine are left out" in capsys.readouterr().err
    table(ROWS, "--seeds", "1")
    assert list(accuracies()) == ["0"] and accuracies()["0"] < old["0"] - 10
    edit("mine_late.py", "-1.0", "1.0")
    times = checkpoint_times()
    table(ROWS)
    assert accuracies() == old and checkpoint_times() == times


def test_a_cell_from_before_code_was_recorded_is_kept_until_the_next_edit():
    table(ROWS, "--only", "mine", "--seeds", "1")
    (cell,) = Path("logs/cells").iterdir()
    (cell / "code.json").unlink()
    cell.rename(cell.with_name(cell.name.partition("-code-")[0]))
    old, times = accuracies(), checkpoint_times()
    table(ROWS, "--only", "mine", "--seeds", "1")
    assert checkpoint_times() == times
    edit("mine_late.py", new="FACTOR = -1.0")
    table(ROWS, "--only", "mine", "--seeds", "1")
    assert accuracies() != old


def test_rows_that_differ_only_in_a_callback_have_their_own_cells():
    edit("mine_callback.py", new="FACTOR = 0.0")
    rows = {"finetune": {}, "mine": {"method": "finetune", "set": {"trainer.callbacks": "mine_callback.Shrink"}}}
    table(rows, "--seeds", "1")
    assert accuracies()["0"] < accuracies("finetune")["0"] - 10


def test_two_versions_never_share_a_row():
    def row(seed, digest):
        return {"signature": "s", "chosen": {}, "tuning": [], "cells": {seed: {"acc": 1, "code": {"mine": digest}}}}

    for digest, seeds in (("old", ["0", "1"]), ("new", ["1"])):
        joined = with_earlier_cells({"rows": {"a": row("1", digest)}}, {"a": row("0", "old")})
        assert list(joined["rows"]["a"]["cells"]) == seeds
    during_one_call = OneVersion()
    assert "status" not in during_one_call.checked({"code": {"mine": "old"}})
    assert "was edited while" in during_one_call.checked({"code": {"mine": "new"}})["reason"]


def test_restart_runs_the_chosen_rows_and_seeds_again_and_no_others():
    rows = {"finetune": {}, "si": {"choose": {"model.lr": [0.001, 0.003]}}}
    table(rows, "--jobs", "1")
    before, old = checkpoint_times(), accuracies("si")
    table(rows, "--restart", "--only", "si", "--seeds", "1", "--jobs", "1")
    again = [path for path, time in checkpoint_times().items() if before[path] != time]
    assert len(before) == 6 and len(again) == 3 and all("-si-" in str(path) for path in again)
    assert accuracies("si") == old


class TerminatesTheTable(Method):
    def on_task_start(self):
        saving.WORK_PER_SAVE, saving.FREE_SECONDS = 10**9, 0
        if self.cursor.task == 1:
            os.kill(os.getppid(), signal.SIGTERM)
            time.sleep(1)  # for the table to pass it on


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_fails_the_table_and_its_cell_saves_first(capsys):
    with pytest.raises(SystemExit) as exit:
        table({"finetune": {"set": {"model": "test_table_reruns.TerminatesTheTable"}}}, "--seeds", "1")
    assert exit.value.code == 143
    assert capsys.readouterr().err == "cllight: stopped by SIGTERM; the same command goes on\n"
    assert saved_place(*Path("logs/cells").iterdir()) == (1, 1) and Path("logs/tables/grid/table.md").exists()


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="the mocks reach forked workers only")
@pytest.mark.parametrize(("driver_works", "accelerator", "workers"), [(1, "cpu", 3), (0, "auto", 3), (1, "auto", 2)])
def test_the_worker_count_follows_the_gpus_that_the_cells_will_use(monkeypatch, driver_works, accelerator, workers):
    parent, counts = os.getpid(), []

    def runtime_count():
        assert os.getpid() != parent, "asking CUDA would spoil it for the workers"
        return 2 * driver_works

    def count_workers(work, count, deadline):
        counts.append(count)
        raise KeyError

    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: 2)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", runtime_count, raising=False)
    monkeypatch.setattr(run, "usable_cores", lambda: 3)
    monkeypatch.setattr(run, "Workers", count_workers)
    Path("grid.yaml").write_text("{benchmark: split_digits, seeds: 5, rows: {finetune: {}}}")
    with pytest.raises(KeyError):
        main(["table", "grid.yaml", "--trainer.accelerator", accelerator])
    assert counts == [workers]
