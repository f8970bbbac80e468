"""A learner's mean confidence and own score beside its accuracy on fresh images, for each way of teaching it."""

import argparse
import logging
import tempfile
from itertools import product
from pathlib import Path
from statistics import fmean

from common import print_heading, print_row
from PIL import Image

import cllight
from cllight.data.sources import load_dataset

QUIET = ["--trainer.enable_progress_bar=false", "--trainer.logger=false"]
BACKBONE = ["--model.network.name=resnet18.a1_in1k", "--model.network.image_size=64"]
CLASSES = 8
# Classes a call, images a class in each call, and images a class in all.
WAYS = {
    "one by one": (1, 60, 60),
    "in pairs": (2, 60, 60),
    "at once": (8, 60, 60),
    "12 a class, 4 a call": (8, 4, 12),
    "12 a class, at once": (8, 12, 12),
}


def write(folder, x, y, labels, places):
    for label in labels:
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        for place, pixels in enumerate(x[y == label][places]):
            Image.fromarray(pixels).save(folder / str(label) / f"{place}.png")
    return folder


def write_calls(root, data, labels, classes, at_a_time, images):
    return [
        write(
            root / f"{first}-{start}",
            data.x_train,
            data.y_train,
            labels[first:][:classes],
            slice(start, start + at_a_time),
        )
        for first in range(0, len(labels), classes)
        for start in range(0, images, at_a_time)
    ]


def measure(data, labels, methods, ways):
    with tempfile.TemporaryDirectory() as root:
        fresh = write(Path(root, "fresh"), data.x_test, data.y_test, labels, slice(None))
        calls = {way: write_calls(Path(root, way), data, labels, *WAYS[way]) for way in ways}
        for method, (way, folders) in product(methods, calls.items()):
            run = Path(root, "runs", method, way)
            for folder in folders:
                scores = cllight.learn(run, folder, *BACKBONE, "-c", f"configs/methods/{method}.yaml", *QUIET)
            answers = cllight.predict(run, fresh)
            accuracy = 100 * fmean(Path(answer.path).parent.name == answer.label for answer in answers)
            confidence = 100 * fmean(answer.confidence for answer in answers)
            own = fmean(score.after for score in scores)
            print_row(labels[0], method, way, *(f"{figure:.1f}" for figure in (accuracy, confidence, own)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["ridge", "class_means", "ranpac", "er"])
    parser.add_argument("--ways", nargs="+", default=list(WAYS), choices=WAYS)
    parser.add_argument("--first-labels", nargs="+", type=int, default=[60])
    chosen = parser.parse_args()
    logging.getLogger("cllight").setLevel(logging.ERROR)
    data = load_dataset("cifar100")
    print_heading("First label", "Method", "Taught", "Accuracy", "Mean confidence", "Its own score")
    for first in chosen.first_labels:
        measure(data, range(first, first + CLASSES), chosen.methods, chosen.ways)


if __name__ == "__main__":
    main()
