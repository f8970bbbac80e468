"""Split-MNIST beside Avalanche 0.6.0: the same MLP, Adam, batch of 128, two epochs, 200 stored examples and one thread.

Each library runs in its own process. The clock covers training and testing after every task, and for cllight also its
checkpoints, logs and plots. It leaves out imports and reading the data. Needs the ``avalanche`` extra.

Avalanche runs twice, without loggers: on its own ``SplitMNIST``, and hand-tuned, with a bare tensor data set that has
no transform and with subnormal numbers flushed as cllight's command does.
"""

import argparse
import json
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from common import print_heading, print_row

METHODS = ("finetune", "ewc", "si", "er", "derpp", "agem")
MEMORY = 200


def run_cllight(method, archive):
    from cllight.engine.summary import summarise
    from cllight.runs.fit import Fit

    with tempfile.TemporaryDirectory() as run:
        files = ["-c", "configs/benchmarks/split_mnist.yaml", "-c", f"configs/methods/{method}.yaml"]
        fit = Fit(
            [*files, f"--trainer.default_root_dir={run}", "--trainer.accelerator=cpu", f"--data.root={archive.parent}"]
        )
        fit.datamodule.setup()
        started = time.perf_counter()
        history = fit.run().history
        return time.perf_counter() - started, summarise(history)["acc"]


def write_idx(arrays, folder):
    """MNIST's original files, so that Avalanche finds them and downloads nothing."""
    folder.mkdir(parents=True)
    for split, prefix in (("train", "train"), ("test", "t10k")):
        for key, name in (("x", "images-idx3"), ("y", "labels-idx1")):
            array = arrays[f"{key}_{split}"].astype("uint8")
            with (folder / f"{prefix}-{name}-ubyte").open("wb") as file:
                file.write(struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape))
                array.tofile(file)


def run_avalanche(method, archive, tuned=False):
    import numpy as np
    import torch
    from avalanche import training
    from avalanche.benchmarks import SplitMNIST, nc_benchmark
    from avalanche.evaluation.metrics import accuracy_metrics
    from avalanche.training.plugins import EvaluationPlugin

    class Images(torch.utils.data.Dataset):
        def __init__(self, arrays, split):
            self.x, self.targets = torch.from_numpy(arrays[f"x_{split}"]), arrays[f"y_{split}"].tolist()

        def __len__(self):
            return len(self.targets)

        def __getitem__(self, index):
            return self.x[index] / 255, self.targets[index]

    torch.manual_seed(0)
    torch.set_flush_denormal(tuned)
    arrays = np.load(archive)
    if tuned:
        benchmark = nc_benchmark(Images(arrays, "train"), Images(arrays, "test"), 5, task_labels=False, shuffle=False)
    else:
        with tempfile.TemporaryDirectory() as root:
            write_idx(arrays, Path(root, "MNIST/raw"))
            benchmark = SplitMNIST(5, shuffle=False, dataset_root=root)
    model = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
    )
    kind, options = {
        "finetune": (training.Naive, {}),
        "ewc": (training.EWC, {"ewc_lambda": 500.0}),
        "si": (training.SynapticIntelligence, {"si_lambda": 1.0, "eps": 0.1}),
        "er": (training.Replay, {"mem_size": MEMORY}),
        "derpp": (training.DER, {"mem_size": MEMORY, "alpha": 0.1, "beta": 0.5}),
        "agem": (training.AGEM, {"patterns_per_exp": MEMORY // 5, "sample_size": MEMORY}),
    }[method]
    strategy = kind(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), 1e-3),
        criterion=torch.nn.CrossEntropyLoss(),
        train_mb_size=128,
        train_epochs=2,
        eval_mb_size=512,
        evaluator=EvaluationPlugin(accuracy_metrics(experience=True), loggers=[]),
        **options,
    )
    started = time.perf_counter()
    for index, task in enumerate(benchmark.train_stream):
        strategy.optimizer.state.clear()
        strategy.train(task)
        scores = strategy.eval(benchmark.test_stream[: index + 1])
    return time.perf_counter() - started, 100 * statistics.fmean(scores.values())


RUNNERS = {"cllight": run_cllight, "avalanche": run_avalanche, "tuned": partial(run_avalanche, tuned=True)}


def measure(python, runner, method, archive, repeats):
    """The median seconds, accuracy and peak megabytes of fresh processes."""
    command = [python, __file__, "--worker", runner, method, str(archive)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    outputs = [subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL) for _ in range(repeats)]
    return [*map(statistics.median, zip(*(json.loads(output.splitlines()[-1]) for output in outputs), strict=True))]


def work(runner, method, archive):
    seconds, accuracy = RUNNERS[runner](method, Path(archive))
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps([seconds, accuracy, int(peak) / 1024]))


def main():
    from cllight.data.sources import data_root, load_dataset

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--repeats", type=int, default=1, help="the median is shown")
    parser.add_argument("--avalanche-python", default=sys.executable, help="an interpreter that has Avalanche")
    chosen = parser.parse_args()
    load_dataset("mnist")
    print_heading("Method", "cllight", "Avalanche", "Hand-tuned Avalanche", "Peak MB of each", "ACC of each")
    for method in chosen.methods:
        runs = [
            measure(python, runner, method, data_root(None) / "mnist.npz", chosen.repeats)
            for runner, python in zip(RUNNERS, [sys.executable, *[chosen.avalanche_python] * 2], strict=True)
        ]
        (ours, *theirs), accuracies, peaks = zip(*runs, strict=True)
        times = [f"{ours:.1f} s", *(f"{seconds:.1f} s ({seconds / ours:.1f}×)" for seconds in theirs)]
        print_row(method, *times, *(", ".join(f"{value:.0f}" for value in values) for values in (peaks, accuracies)))


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--worker"] else main()
