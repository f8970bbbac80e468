"""Machines that this one only pretends to be, and programs that call cllight."""

import ctypes
import locale
import logging
import os
import random
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.utilities import rank_zero_only
from support import QUIET, SMALL_BACKBONE, arguments, fit, refusal, results, write_classes
from test_kills import environment

import cllight
from cllight import machine
from cllight.errors import CllightError
from cllight.host import warnings_and_levels_kept
from cllight.runs.fit import Fit
from cllight.tables.cells import CellFit, run_cell
from cllight.tables.grid import Job

without_a_real_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU cannot be mocked away")


def pretend_gpus(monkeypatch, count, driver_works):
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: count)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: count * driver_works, raising=False)


def use_a_learner(*options):
    cllight.learn("learner", write_classes("pets", ["cat", "dog"], 6), *SMALL_BACKBONE, *options)
    cllight.forecast("learner", write_classes("farm", ["cow"], 6), *options)
    cllight.export("learner", "learner.pt2")
    return [prediction.label for prediction in cllight.predict("learner", "pets/cat/0.png")]


@without_a_real_gpu
def test_a_gpu_whose_driver_is_too_old_breaks_nothing(data, monkeypatch):
    pretend_gpus(monkeypatch, 1, driver_works=False)
    assert torch.cuda.is_available()  # as Lightning has torch answer
    for accelerator in ("cpu", "auto"):
        fit(data, accelerator, "spectral", "--model.optimizer=adam", f"--trainer.accelerator={accelerator}")
        assert results(accelerator)["device"]["type"] == "cpu"
    assert "driver may be too old" in refusal(["fit", *arguments(data, "run", "er", "--trainer.accelerator=gpu")])
    assert use_a_learner("--trainer.logger=false") == ["cat"]


@without_a_real_gpu
def test_cells_take_turns_on_two_gpus_unless_they_run_on_the_cpu(data, monkeypatch):
    def job(accelerator):
        return Job(arguments(data, "cell", "finetune", f"--trainer.accelerator={accelerator}"), False)

    pretend_gpus(monkeypatch, 2, driver_works=True)
    devices = [CellFit(job("auto"), Path(), slot).trainer.strategy.root_device for slot in range(3)]
    assert list(map(str, devices)) == ["cuda:0", "cuda:1", "cuda:0"]
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", list)
    monkeypatch.setattr(torch.cuda, "set_rng_state_all", list)
    with warnings_and_levels_kept():
        assert run_cell(Path(), 1, job("cpu"), 1)["device"]["type"] == "cpu"


@pytest.mark.parametrize("accelerator", ["mps", "lightning.pytorch.accelerators.MPSAccelerator"])
def test_apples_gpus_are_refused(data, accelerator):
    assert "float64" in refusal(["fit", *arguments(data, "run", "finetune", f"--trainer.accelerator={accelerator}")])


@pytest.mark.parametrize("task", [None, 0, 2])
def test_one_device_in_a_slurm_job_of_four_tasks(data, monkeypatch, task):
    job = {"NTASKS": 4, "JOB_ID": 7, "JOB_NAME": "job"} | ({} if task is None else {"PROCID": task, "LOCALID": task})
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(rank_zero_only, "rank", task or 0)  # which Lightning reads from those as it is imported
    fit(data, "run", logged=True)
    assert results("run")["device"]["ranks"] == 1 and list(Path("run").glob("events.*"))


def test_peak_memory_on_windows(monkeypatch):
    def read(process, counters, size):
        assert size == 8 + 8 * ctypes.sizeof(ctypes.c_size_t)
        ctypes.c_size_t.from_address(ctypes.addressof(counters._obj) + 8).value = 5 << 30

    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "resource", None)
    kernel = SimpleNamespace(kernel32=SimpleNamespace(K32GetProcessMemoryInfo=read))
    monkeypatch.setattr(ctypes, "windll", kernel, raising=False)
    assert machine.peak_memory(torch.device("cpu"))["peak_memory_bytes"] == 5 << 30


def test_a_configuration_is_utf8_in_any_locale(data, monkeypatch):
    Path("mine.yaml").write_bytes("# ρ\ndata: {root: données}\nmodel: {init_args: {lr: 1e-2}}".encode())
    monkeypatch.setattr(locale, "getpreferredencoding", lambda _=True: "cp1252")
    config = Fit([*arguments(data, "run"), "-c", "mine.yaml"]).config
    assert (config["data.root"], config["model.init_args.lr"]) == ("données", 0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="open files are listed from /proc")
def test_no_open_file_is_renamed_or_deleted_as_windows_forbids(data, monkeypatch):
    def forbidding(change):
        def checked(*paths, dir_fd=None):
            folder = Path(os.readlink(f"/proc/self/fd/{dir_fd}") if dir_fd else "")
            opened = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
            clashes.extend(opened & {os.path.realpath(folder / path) for path in paths})
            return change(*paths, **({"dir_fd": dir_fd} if dir_fd else {}))

        return checked

    clashes = []
    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, forbidding(getattr(os, name)))
    fit(data, "run", logged=True)
    fit(data, "run", "finetune", "--restart", logged=True)
    for folder in ("cat", "dog"):
        cllight.learn("learner", write_classes(folder, [folder], 6), *SMALL_BACKBONE, "--trainer.accelerator=cpu")
    cllight.undo("learner")
    assert not [path for path in clashes if not path.endswith(".lock")]  # filelock knows each system's rules


def host_state():
    levels = {name: logging.getLogger(name).level for name in ("", "cllight", "lightning.pytorch", "lightning.fabric")}
    return list(warnings.filters), levels, random.getstate(), torch.get_rng_state().tolist()


def test_calls_leave_the_host_as_it_was_even_if_they_fail(caplog):
    caplog.set_level(logging.DEBUG, "lightning.pytorch")
    write_classes("pets", ["cat", "dog"], 6), write_classes("farm", ["cow"], 6)
    before = host_state()
    use_a_learner(*QUIET)
    with pytest.raises(CllightError):
        cllight.learn("learner", "missing", *QUIET)
    cllight.undo("learner")
    assert host_state() == before


IMPORTS = """
import importlib, logging, pkgutil, warnings
logging.getLogger("lightning.pytorch").setLevel(logging.DEBUG)
before = list(warnings.filters)
import cllight
cllight.learn, cllight.export
assert warnings.filters == before, warnings.filters
assert logging.getLogger("lightning.pytorch").level == logging.DEBUG
for module in pkgutil.walk_packages(cllight.__path__, "cllight."):
    importlib.import_module(module.name)
assert warnings.filters == before, warnings.filters
"""


def test_imports_leave_the_host_as_it_was():
    done = subprocess.run([sys.executable, "-c", IMPORTS], env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
