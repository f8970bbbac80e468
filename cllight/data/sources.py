"""Find a named data set: bundled, on disk, or by download."""

import os
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from PIL import Image

from cllight.data.dataset import Dataset
from cllight.data.domains import read_domains
from cllight.data.folders import file_version, fitted, list_splits, read_folder
from cllight.data.gtsrb import list_gtsrb, list_signs
from cllight.errors import CllightError, require
from cllight.files import atomic_write, cache_folder

KEYS = ("x_train", "y_train", "x_test", "y_test")


class Known(NamedTuple):
    torchvision_class: str | None = None
    size: tuple[int, int] | None = None
    grey: bool = False
    unpacks_as: str = ""  # the folder in its own archive
    layout: str = "a folder for each class"


KNOWN = {
    "mnist": Known("MNIST", (28, 28), grey=True),
    "fashion_mnist": Known("FashionMNIST", (28, 28), grey=True),
    "cifar10": Known("CIFAR10", (32, 32)),
    "cifar100": Known("CIFAR100", (32, 32)),
    "miniimagenet": Known(size=(84, 84)),
    "gtsrb": Known(size=(32, 32), unpacks_as="GTSRB", layout="its Final_Training and Final_Test folders"),
    "gtsrb_signs": Known(size=(112, 112), unpacks_as="GTSRB", layout="its Final_Training and Final_Test folders"),
    "pacs": Known(unpacks_as="PACS"),
}


def data_root(root: str | None) -> Path:
    return Path(root or os.environ.get("CLLIGHT_DATA") or cache_folder() / "data").expanduser()


def load_dataset(
    name: str, root: str | None = None, permuted: bool = False, domains: Sequence[str] = (), side: int | None = None
) -> Dataset:
    """``permuted`` says that domains will be made by permuting pixels, which is wrong for a set that has its own."""
    known = KNOWN.get(name, Known())
    archive, folder = data_root(root) / f"{name}.npz", data_root(root) / name
    if known.unpacks_as:
        places = (data_root(root) / place for place in (name, known.unpacks_as, known.unpacks_as.lower()))
        folder = next(filter(Path.is_dir, places), folder)
    size = (side, side) if side else known.size
    if domains:
        require(folder.is_dir(), f"no data set {name} with domains: put its DOMAIN/CLASS folders under {folder}")
        return read_domains(folder, domains, size, known.grey)
    if name == "digits":
        return _resized(_digits(), side)
    if not archive.exists():
        if folder.is_dir() and name == "gtsrb_signs":
            return _signs(folder, size)
        if folder.is_dir():
            train, test = list_gtsrb(folder) if name == "gtsrb" else list_splits(folder, permuted)
            return read_folder(folder, train, test, size, known.grey)
        advice = f"put {archive} there (arrays {', '.join(KEYS)}), or {known.layout} under {folder}"
        require(known.torchvision_class, f"no data set {name}: {advice}")
        try:
            _download(str(known.torchvision_class), archive)
        except (OSError, RuntimeError) as error:
            raise CllightError(f"no data set {name}, and it cannot be downloaded: {advice}") from error
    return _resized(_read_archive(archive.resolve(), file_version(archive)), side)


def _signs(folder: Path, size: tuple[int, int] | None) -> Dataset:
    train, validation, test = list_signs(folder).values()
    both = {name: train[name] + validation[name] for name in train}
    held_out = np.array([path in validation[name] for name, paths in both.items() for path in paths])
    return replace(read_folder(folder, both, test, size, grey=False), held_out=held_out)


def _resized(dataset: Dataset, side: int | None) -> Dataset:
    if side is None or dataset.x_train.shape[1:3] == (side, side):
        return dataset

    def resized(images: np.ndarray) -> np.ndarray:
        pictures = (Image.fromarray(image[..., 0] if image.shape[2] == 1 else image) for image in images)
        return np.stack([np.atleast_3d(np.asarray(fitted(picture, (side, side)))) for picture in pictures])

    return replace(dataset, x_train=resized(dataset.x_train), x_test=resized(dataset.x_test))


@lru_cache(maxsize=1)  # a table's worker runs many cells on one set
def _read_archive(path: Path, version: tuple[int, ...]) -> Dataset:
    try:
        with np.load(path) as archive:
            missing = [key for key in KEYS if key not in archive]
            require(not missing, f"{path} lacks the arrays {', '.join(missing)}")
            return Dataset.checked(str(path), **{key: archive[key] for key in (*KEYS, "classes") if key in archive})
    except (OSError, EOFError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise CllightError(f"{path} is not a readable .npz file: {error}") from error


def _download(torchvision_class: str, archive: Path) -> None:
    import torchvision

    archive.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(archive.with_suffix(".lock")):
        if archive.exists():
            return
        arrays: dict[str, np.ndarray] = {}
        for split in ("train", "test"):
            fetch = getattr(torchvision.datasets, torchvision_class)
            part = fetch(archive.parent / "downloads", train=split == "train", download=True)
            arrays |= {f"x_{split}": np.asarray(part.data), f"y_{split}": np.asarray(part.targets)}
        with atomic_write(archive) as stream:
            np.savez(stream, allow_pickle=False, classes=part.classes, **arrays)


@lru_cache(maxsize=1)
def _digits() -> Dataset:
    """scikit-learn's 1,797 8×8 digits, with every fifth image of each class as the test set."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * 255 / 16).round().astype(np.uint8)
    test = np.zeros(len(images), bool)
    for label in range(10):
        test[np.flatnonzero(digits.target == label)[::5]] = True
    return Dataset.checked("digits", images[~test], digits.target[~test], images[test], digits.target[test])
