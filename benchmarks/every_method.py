"""Time every method's step and boundary in its second task, on several shapes, through ``cllight fit``.

A cell is the step in milliseconds, then the boundary in seconds, without testing, for a small task and one of ten times
that size. The first row is a bare PyTorch loop that fine-tunes the same network.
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

from cllight.errors import CllightError

CLASSES_A_TASK, SMALL_TASK = 5, 100


class Shape(NamedTuple):
    batch: int
    optimizer: str
    steps: int
    timm_name: str = ""  # the MLP if empty
    options: dict = {}  # noqa: RUF012


SHAPES = {
    "mlp-10": Shape(10, "sgd", 60),
    "mlp-200": Shape(200, "adam", 5),
    "resnet18-32": Shape(32, "sgd", 4, "resnet18"),
    "vit-24": Shape(24, "adam", 4, "vit_tiny_patch16_224", {"img_size": 32, "patch_size": 8, "depth": 6}),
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
    for _ in range(2 * shape.steps):
        optimizer.zero_grad()
        F.cross_entropy(network(images / 255), labels).backward()
        optimizer.step()
        times.append(now())
    return statistics.median(torch.tensor(times, dtype=torch.float64).diff().tolist())


def second_task(root, shape, method, size, steps, options):
    model = {"optimizer": shape.optimizer, "lr": 1e-3, "epochs": 1}
    if shape.timm_name:
        timm_model = {"name": shape.timm_name, "options": shape.options}
        model["network"] = {"class_path": "cllight.networks.Timm", "init_args": timm_model}
    data = {"name": "cifar100" if shape.timm_name else "mnist", "root": str(root), "scenario": "task", "tasks": 2}
    data |= {"batch_size": shape.batch, "train_per_class": size // CLASSES_A_TASK}
    settings = {"model": {"init_args": model}, "data": data, "trainer": {"limit_train_batches": steps}}
    clock = StepClock()
    history = run_fit(["-c", json.dumps(settings), "-c", f"configs/methods/{method}.yaml", *options], clock)
    return clock.steps[1], untested_boundary(history[1])


def cell(root, shape, method, options):
    try:
        _, small = second_task(root, shape, method, SMALL_TASK, 1, options)
        steps, large = second_task(root, shape, method, 10 * SMALL_TASK, shape.steps, options)
    except CllightError as error:
        return f"refused: {error}"
    return (f"{1000 * statistics.median(steps):.3g}" if steps else "no step") + f"; {small:.2f}, {large:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other option goes to every fit.")
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES, help="network-batch")
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    chosen, options = parser.parse_known_args()
    shapes = [SHAPES[name] for name in chosen.shapes]
    with tempfile.TemporaryDirectory() as root:
        for name in ("mnist", "cifar100"):
            write_noise(Path(root), name, 2 * CLASSES_A_TASK, 10 * SMALL_TASK // CLASSES_A_TASK, 2)
        print_heading("Method", *chosen.shapes)
        print_row("bare loop", *(f"{1000 * bare_step(shape):.3g}" for shape in shapes))
        for method in chosen.methods:
            print_row(method, *(cell(root, shape, method, options) for shape in shapes))


if __name__ == "__main__":
    main()
