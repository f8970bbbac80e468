"""Seeded subsets of public sets of photos. Each is a dictionary of splits, and a split lists (path, class)."""

import random
from collections import defaultdict
from pathlib import Path

from cllight.data.gtsrb import list_signs


def by_class(photos):
    """Each class's photos in a shuffled order that is always the same."""
    classes = defaultdict(list)
    for path, name in sorted(photos):
        classes[name].append((path, name))
    for name, own in classes.items():
        random.Random(name).shuffle(own)
    return [classes[name] for name in sorted(classes)]


def take(photos, count, skip=0):
    return [photo for own in by_class(photos) for photo in own[skip : skip + count]]


def in_folders(root, pattern="*/*"):
    return [(path, path.parent.name) for path in root.glob(pattern)]


def signs(root):
    """The subset of GTSRB that the data set ``gtsrb_signs`` is."""
    return {
        split: [(Path(path), name) for name, paths in listing.items() for path in paths]
        for split, listing in list_signs(root).items()
    }


def grocery(root):
    train, validation, test = (in_folders(root / "dataset" / split, "**/*.jpg") for split in ("train", "val", "test"))
    return {"train": take(train, 15), "validation": take(validation, 10), "test": take(test, 10)}


def with_rare_classes(train, count):
    """Every other class keeps ``count`` training photos."""
    return [photo for place, own in enumerate(by_class(train)) for photo in own[: count if place % 2 else None]]


def pacs(root):
    """From each class of each of the four domains, 10 photos to learn and 20 others to score."""
    domains = [in_folders(domain) for domain in sorted((root / "PACS").iterdir())]
    return {
        "train": [photo for photos in domains for photo in take(photos, 10)],
        "test": [photo for photos in domains for photo in take(photos, 20, skip=10)],
    }


def mini_imagenet(root):
    """Every other class."""
    folders = {"train": root / "train", "test": root / "val"}
    return {
        split: [photo for own in by_class(in_folders(folder))[::2] for photo in own[:10]]
        for split, folder in folders.items()
    }
