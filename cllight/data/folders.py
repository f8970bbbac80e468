"""A data set stored as one folder for each class."""

import os
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from cllight.data.dataset import Dataset
from cllight.data.images import EXTENSIONS, read_image
from cllight.errors import require

Listing = dict[str, list[Path]]
TEST_SHARE, TEST_SEED = 1 / 6, 1234  # for a set that comes undivided; MiniImageNet's 600 become 500 and 100


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _is_clutter(path.name))


def _images_under(folder: Path) -> list[Path]:
    images, visited = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        children[:] = [
            child
            for child in sorted(children)
            if not _is_clutter(child) and os.path.realpath(os.path.join(parent, child)) not in visited
        ]
        images += [
            Path(parent, name)
            for name in sorted(names)
            if not _is_clutter(name) and os.path.splitext(name)[1].lower() in EXTENSIONS
        ]
    return images


def _list_classes(folder: Path) -> Listing:
    listing: Listing = {}
    for path in _subfolders(folder):
        images = _images_under(path)
        require(images, f"the class folder {path} holds no image")
        listing.setdefault(unicodedata.normalize("NFC", path.name), []).extend(images)
    require(listing, f"{folder} holds no class folder")
    return dict(sorted(listing.items()))


def list_splits(folder: Path) -> tuple[Listing, Listing]:
    """Training and test files by class. ``val/`` is the test set where there is no ``test/``."""
    splits = {path.name.lower(): path for path in _subfolders(folder)}
    divided = "train" in splits and bool(_subfolders(splits["train"]))
    train = _list_classes(splits["train"] if divided else folder)
    held_out = next((splits[name] for name in ("test", "val", "valid", "validation") if name in splits), None)
    if divided and held_out:
        test = _list_classes(held_out)
        unknown = sorted(test.keys() - train.keys())
        require(not unknown, f"{held_out} has classes with no training image: {', '.join(unknown)}")
        return train, test
    random, test = np.random.RandomState(TEST_SEED), {}
    for name, files in train.items():
        shuffled = [files[index] for index in random.permutation(len(files))]
        cut = round(len(files) * TEST_SHARE)
        test[name], train[name] = shuffled[:cut], shuffled[cut:]
    return train, test


def read_folder(folder: Path, train: Listing, test: Listing, size: tuple[int, int] | None, grey: bool) -> Dataset:
    """Images of another size are scaled and centre-cropped to ``size``, by default the commonest among the classes."""
    size = size or Counter(read_image(files[0]).size for files in train.values()).most_common(1)[0][0]
    classes, arrays = list(train), []
    for listing in (train, test):
        files = [path for paths in listing.values() for path in paths]
        pixels = np.empty((len(files), size[1], size[0], 1 if grey else 3), np.uint8)
        for index, path in enumerate(tqdm(files, f"reading {folder.name}", leave=False, disable=None)):
            image = read_image(path)
            image = image if image.size == size else ImageOps.fit(image, size, Image.Resampling.LANCZOS)
            pixels[index] = np.asarray(image.convert("L") if grey else image).reshape(pixels.shape[1:])
        arrays += [pixels, np.repeat([classes.index(name) for name in listing], [*map(len, listing.values())])]
    return Dataset.checked(str(folder), arrays[0], arrays[1], arrays[2], arrays[3], classes)
