"""What the benchmarks share."""

import gc
import logging
import pkgutil
import tempfile
import time
from collections import defaultdict

import numpy as np
import torch
import yaml
from PIL import Image

from cllight.callbacks import TaskCallback
from cllight.files import find_config
from cllight.methods import AdapterMethod
from cllight.runs.fit import Fit
from cllight.runs.reports import Reports
from cllight.runs.saving import SaveRun

METHODS = sorted(  # those that take any network
    path.stem
    for path in find_config("configs/methods").glob("*.yaml")
    if not issubclass(pkgutil.resolve_name(yaml.safe_load(path.read_text())["model"]["class_path"]), AdapterMethod)
    and not path.stem.endswith("_adapter")
)
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
SHAPES = {"mnist": (28, 28), "cifar100": (32, 32, 3), "miniimagenet": (84, 84, 3)}


def write_noise(root, name, classes, train, test):
    """A stand-in data set with ``train`` and ``test`` images a class: one number, or one for each.

    A step's cost does not depend on the pixels, and noise gives bases their highest ranks.
    """
    random, arrays = np.random.default_rng(0), {}
    for split, each in (("train", train), ("test", test)):
        labels = arrays[f"y_{split}"] = np.arange(classes).repeat(each)
        arrays[f"x_{split}"] = random.integers(256, size=(len(labels), *SHAPES[name]), dtype=np.uint8)
    np.savez(root / f"{name}.npz", **arrays)


def write_folder(folder, count, size=(40, 40)):
    random = np.random.default_rng(count)
    for index in range(count):
        path = folder / f"{folder.name} {index % 10}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(40, 40, 3), dtype=np.uint8)).resize(size).save(path)
    return folder


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class StepClock(TaskCallback):
    """For each task, the seconds from the start of each step to that of the next, so that Lightning's part counts."""

    def __init__(self):
        self.steps = defaultdict(list)

    def on_train_batch_start(self, trainer, method, batch, index):
        if index:
            self.steps[method.cursor.task].append(now() - self.started)
        self.started = now()


class SavingClock(TaskCallback):
    """The seconds spent on checkpoints, results, TensorBoard and pictures. ``in_task`` has the checkpoints alone."""

    def on_fit_start(self, trainer, method):
        self.seconds, self.in_task, self.started = 0.0, defaultdict(float), now()
        for callback in trainer.callbacks:
            if isinstance(callback, SaveRun | Reports):
                for hook in ("on_resumable", "on_task_recorded"):
                    setattr(callback, hook, self.timed(getattr(callback, hook)))

    def timed(self, hook):
        def call(method):
            started = now()
            hook(method)
            self.seconds += now() - started
            self.in_task[len(method.history) - 1] += (now() - started) * (hook.__name__ == "on_resumable")

        return call

    def on_fit_end(self, trainer, method):
        self.run_seconds = now() - self.started


def run_fit(arguments, *callbacks, saving=False):
    """Fit in a throwaway folder, and return each task's record."""
    logging.getLogger("cllight").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as run:
        quiet = [f"--trainer.enable_checkpointing={saving}", f"--trainer.logger={saving}"]
        fit = Fit([*arguments, *quiet, f"--trainer.default_root_dir={run}", "--trainer.enable_progress_bar=false"])
        fit.trainer.callbacks += callbacks
        history = fit.run().history
    del fit
    gc.collect()
    return history


def untested_boundary(record):
    return record["boundary_seconds"] - record["test_seconds"]


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
