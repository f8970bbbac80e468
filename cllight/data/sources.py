"""Find a named data set: bundled, on disk, or by download."""

import os
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from cllight.data.dataset import Dataset
from cllight.data.folders import list_splits, read_folder
from cllight.errors import CllightError, require
from cllight.files import atomic_write, cache_folder

KEYS = ("x_train", "y_train", "x_test", "y_test")


class Known(NamedTuple):
    torchvision_class: str | None = None
    size: tuple[int, int] | None = None
    grey: bool = False


KNOWN = {
    "mnist": Known("MNIST", (28, 28), grey=True),
    "fashion_mnist": Known("FashionMNIST", (28, 28), grey=True),
    "cifar10": Known("CIFAR10", (32, 32)),
    "cifar100": Known("CIFAR100", (32, 32)),
    "miniimagenet": Known(size=(84, 84)),
}


def data_root(root: str | None) -> Path:
    return Path(root or os.environ.get("CLLIGHT_DATA") or cache_folder() / "data").expanduser()


def load_dataset(name: str, root: str | None = None, permuted: bool = False) -> Dataset:
    """``permuted`` says that domains will be made by permuting pixels, which is wrong for a set that has its own."""
    if name == "digits":
        return _digits()
    archive, folder = data_root(root) / f"{name}.npz", data_root(root) / name
    known = KNOWN.get(name, Known())
    if not archive.exists():
        if folder.is_dir():
            return read_folder(folder, *list_splits(folder, permuted), known.size, known.grey)
        advice = f"put {archive} there (arrays {', '.join(KEYS)}), or a folder for each class under {folder}"
        require(known.torchvision_class, f"no data set {name}: {advice}")
        try:
            _download(str(known.torchvision_class), archive)
        except (OSError, RuntimeError) as error:
            raise CllightError(f"no data set {name}, and it cannot be downloaded: {advice}") from error
    status = archive.stat()
    return _read_archive(archive.resolve(), (status.st_ctime_ns, status.st_mtime_ns, status.st_size))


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
