"""Run every method file on every benchmark file for the first tasks, and show that each learns and none diverges.

A cell is the mean accuracy on each task just after it was learnt.
"""

import argparse
import contextlib
import json
import sys
import tempfile
from pathlib import Path

import yaml
from common import METHODS, print_heading, print_row

from cllight.cli import main as cllight

# Tasks, epochs and the most steps an epoch, chosen to take minutes on a CPU.
SIZES = {
    "split_digits": (5, 15, 1.0),
    "split_mnist": (3, 1, 30),
    "permuted_mnist": (2, 1, 30),
    "split_cifar10": (2, 1, 20),
    "frozen_cifar100": (3, 1, 1.0),
    "split_cifar100": (2, 1, 40),
    "cifar100_superclass": (2, 1, 1.0),
    "split_miniimagenet": (2, 1, 10),
}


def cells(benchmark, methods, logs, options):
    tasks, epochs, steps = SIZES[benchmark]
    settings = {"data.first_tasks": tasks, "model.epochs": epochs, "trainer.limit_train_batches": steps}
    settings |= {"data.train_per_class": 1000, "trainer.logger": False, "trainer.enable_checkpointing": False}
    settings |= {"data.train_per_class": 130, "data.test_per_class": 40} if "imagenet" in benchmark else {}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(sys.stderr),
        contextlib.suppress(SystemExit),
    ):
        table = Path(folder, f"stability_{benchmark}.yaml")
        table.write_text(yaml.safe_dump({"benchmark": benchmark, "set": settings, "rows": dict.fromkeys(methods)}))
        cllight(["table", str(table), "--logs", logs, *options])
    rows = json.loads(Path(logs, "tables", f"stability_{benchmark}", "table.json").read_text())["rows"]
    found = [rows[method]["cells"]["0"] for method in methods]
    return [cell.get("status", "").replace("failed", "refused") or f"{cell['first_pass_acc']:.0f}" for cell in found]


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other option goes to cllight table.")
    parser.add_argument("--benchmarks", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--logs", default="logs")
    chosen, options = parser.parse_known_args()
    columns = [cells(benchmark, METHODS, chosen.logs, options) for benchmark in chosen.benchmarks]
    print_heading("Method", *chosen.benchmarks)
    for row in zip(METHODS, *columns, strict=True):
        print_row(*row)


if __name__ == "__main__":
    main()
