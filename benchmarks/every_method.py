"""Time every method's step and boundary on several shapes, through ``cllight fit``.

A cell is the step in milliseconds in the second task, then the boundary in seconds, without testing, of a first task
of 50 images and a second of 500. The first row is a bare PyTorch loop that fine-tunes the same network.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import timm
import torch
import torch.nn.functional as F
from common import METHODS, StepClock, now, print_heading, print_row, run_fit, untested_boundary, write_noise
from torch import nn

IMAGES_A_CLASS = [25, 25, 250, 250]


class Shape(NamedTuple):
    batch: int
    optimizer: str
    epochs: int
    steps: int  # in each epoch, at most
    timm_name: str = ""  # the MLP if empty
    options: dict = {}  # noqa: RUF012


SHAPES = {
    "mlp-10": Shape(10, "sgd", 2, 50),
    "mlp-200": Shape(200, "adam", 10, 3),
    "resnet18-32": Shape(32, "sgd", 1, 4, "resnet18"),
    "vit-24": Shape(24, "adam", 1, 4, "vit_tiny_patch16_224", {"img_size": 32, "patch_size": 8, "depth": 6}),
}


def bare_step(shape):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    if shape.timm_name:
        network = timm.create_model(shape.timm_name, num_classes=10, **shape.options)
    optimizer = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[shape.optimizer](
        network.to(device).parameters(), 1e-3
    )
    size = (3, 32, 32) if shape.timm_name else (1, 28, 28)
    images = torch.randint(256, (shape.batch, *size), dtype=torch.uint8, device=device)
    labels, times = torch.randint(10, (shape.batch,), device=device), [now()]
    for _ in range(2 * shape.epochs * shape.steps):
        optimizer.zero_grad()
        F.cross_entropy(network(images / 255), labels).backward()
        optimizer.step()
        times.append(now())
    return statistics.median(torch.tensor(times, dtype=torch.float64).diff().tolist())


def two_tasks(root, shape, method, options):
    model = {"optimizer": shape.optimizer, "lr": 1e-3, "epochs": shape.epochs}
    if shape.timm_name:
        timm_model = {"name": shape.timm_name, "options": shape.options}
        model["network"] = {"class_path": "cllight.networks.Timm", "init_args": timm_model}
    name = "cifar100" if shape.timm_name else "mnist"
    data = {"name": name, "root": str(root), "scenario": "task", "tasks": 2, "batch_size": shape.batch}
    settings = {"model": {"init_args": model}, "data": data, "trainer": {"limit_train_batches": shape.steps}}
    clock = StepClock()
    history = run_fit(["-c", json.dumps(settings), "-c", f"configs/methods/{method}.yaml", *options], clock)
    step = f"{1000 * statistics.median(clock.steps[1]):.1f}" if clock.steps else "no step"
    return f"{step}; " + ", ".join(f"{untested_boundary(record):.2f}" for record in history)


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other option goes to every fit.")
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES, help="network-batch")
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    chosen, options = parser.parse_known_args()
    shapes = [SHAPES[name] for name in chosen.shapes]
    with tempfile.TemporaryDirectory() as root:
        for name in ("mnist", "cifar100"):
            write_noise(Path(root), name, len(IMAGES_A_CLASS), IMAGES_A_CLASS, 2)
        print_heading("Method", *chosen.shapes)
        print_row("bare loop", *(f"{1000 * bare_step(shape):.3g}" for shape in shapes))
        for method in chosen.methods:
            print_row(method, *(two_tasks(root, shape, method, options) for shape in shapes))


if __name__ == "__main__":
    main()
