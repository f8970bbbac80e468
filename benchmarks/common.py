"""What the benchmarks share."""

import numpy as np

SIDES = {"cifar100": 32, "miniimagenet": 84}


def write_noise(root, name, classes, train, test):
    """A stand-in data set with ``train`` and ``test`` images a class. A step's cost does not depend on the pixels."""
    random, arrays = np.random.default_rng(0), {}
    for split, each in (("train", train), ("test", test)):
        arrays[f"x_{split}"] = random.integers(256, size=(classes * each, SIDES[name], SIDES[name], 3), dtype=np.uint8)
        arrays[f"y_{split}"] = np.tile(np.arange(classes), each)
    np.savez(root / f"{name}.npz", **arrays)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
