"""How near ``forecast`` comes to what ``learn`` then gives, on folders written from CIFAR-100."""

import argparse
import json
import logging
import shutil
import tempfile
from pathlib import Path

from common import print_heading, print_row
from PIL import Image

import cllight
from cllight.data.sources import load_dataset

QUIET = ["--trainer.enable_progress_bar=false"]
FROZEN = ["--model.network.name=resnet18.tv_in1k", "--model.network.image_size=64"]
CNN = ["--model.network=cllight.networks.CNN", "--data.image_size=32", "--model.epochs=8"]
CASES = {
    "frozen, ridge": (FROZEN, "ridge"),
    "frozen, spectral": (FROZEN, "spectral"),
    "frozen, er": (FROZEN, "er"),
    "CNN, er": (CNN, "er"),
    "CNN, derpp": (CNN, "derpp"),
    "CNN, spectral": (CNN, "spectral"),
    "CNN, finetune, a head a task": ([*CNN, "--data.scenario=task"], "finetune"),
}


def write_tasks(root, first_label, tasks=3, classes=5, each=200):
    data = load_dataset("cifar100")
    for label in range(tasks * classes):
        for split, x, y, count in (("train", data.x_train, data.y_train, each), ("test", data.x_test, data.y_test, 50)):
            folder = root / f"task {label // classes}" / split / data.classes[first_label + label]
            folder.mkdir(parents=True)
            for index, pixels in enumerate(x[y == first_label + label][:count]):
                Image.fromarray(pixels).save(folder / f"{index}.png")
    return sorted(root.glob("task *"))


def quietly(work, *arguments):
    return work(*arguments, *QUIET, skip_problems=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--first-label", type=int, default=50)
    chosen = parser.parse_args()
    logging.getLogger("cllight").setLevel(logging.ERROR)
    headings = "Now", "Forecast", "After learn", "Largest error", "Learn's own shift at a 1% higher rate"
    print_heading("Learner", *headings, "Share of training time")
    with tempfile.TemporaryDirectory() as root:
        *old, new = write_tasks(Path(root), chosen.first_label)
        for case in chosen.cases:
            (network, method), run = CASES[case], Path(root, "runs", case)
            for folder in old:
                quietly(cllight.learn, run, folder, *network, "-c", f"configs/methods/{method}.yaml")
            forecast = quietly(cllight.forecast, run, new)
            twin = shutil.copytree(run, run.with_name(f"{case} twin"))
            nudged = quietly(cllight.learn, twin, new, "--model.lr=0.00101")
            scores = quietly(cllight.learn, run, new)
            rows = [
                (score.before, task.accuracy_after, score.after)
                for task, score in zip(forecast.tasks, scores, strict=False)
            ]
            columns = (", ".join(f"{value:.1f}" for value in column) for column in zip(*rows, strict=True))
            training = json.loads((run / "results.json").read_text())["tasks"][-1]["train_seconds"]
            share = f"{forecast.train_seconds / training:.0%}" if training else ""
            error = max(abs(said - real) for _, said, real in rows)
            noise = max(abs(one.after - two.after) for one, two in zip(scores[:-1], nudged, strict=False))
            print_row(case, *columns, f"{error:.1f}", f"{noise:.1f}", share)


if __name__ == "__main__":
    main()
