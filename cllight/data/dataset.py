"""A labelled data set in memory."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cllight.errors import require


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs are uint8 images, N×H×W×C. Labels index ``classes``."""

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    classes: list[str]
    domain_train: np.ndarray | None = None  # each image's place in data.domains, where the set has domains
    domain_test: np.ndarray | None = None
    held_out: np.ndarray | None = None  # marks the validation images in x_train, where the set has its own

    @staticmethod
    def checked(origin: str, x_train: Any, y_train: Any, x_test: Any, y_test: Any, classes: Any = None) -> "Dataset":
        """Validate arrays from ``origin``. Without ``classes``, each class is named by its label."""
        x_train, y_train = _checked_split(origin, "train", np.asarray(x_train), np.asarray(y_train))
        x_test, y_test = _checked_split(origin, "test", np.asarray(x_test), np.asarray(y_test))
        require(x_train.shape[1:] == x_test.shape[1:], f"{origin}: training and test images differ in shape")
        if classes is None:
            classes, labels = np.unique(np.concatenate([y_train, y_test]), return_inverse=True)
            y_train, y_test = np.split(labels, [len(y_train)])
        names = [name.decode() if isinstance(name, bytes) else str(name) for name in classes]
        for split, labels in (("train", y_train), ("test", y_test)):
            in_range = labels.min() >= 0 and labels.max() < len(names)
            require(in_range, f"{origin}: y_{split} has labels outside 0 to {len(names) - 1}, the range of its classes")
        absent = [names[label] for label in np.setdiff1d(np.arange(len(names)), y_train)]
        require(not absent, f"{origin}: no training image of class {', '.join(absent)}")
        return Dataset(x_train, y_train, x_test, y_test, names)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.x_train.shape, self.x_test.shape)).encode())
        optional = self.domain_train, self.domain_test, self.held_out
        for array in (self.x_train, self.y_train, self.x_test, self.y_test, *optional):
            digest.update(b"" if array is None else array.data)
        return digest.hexdigest()[:16]


def _checked_split(origin: str, split: str, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    require(x.dtype == np.uint8, f"{origin}: x_{split} must hold uint8 pixels (0 to 255), not {x.dtype}")
    require(
        len(x) and (x.ndim == 3 or (x.ndim == 4 and x.shape[3] <= 4)),
        f"{origin}: x_{split} must be N×H×W or N×H×W×C with channels last, not {x.shape}",
    )
    require(y.size == len(x), f"{origin}: x_{split} has {len(x)} images but y_{split} has {y.size} labels")
    require(y.dtype.kind in "iuf" and (y == y.round()).all(), f"{origin}: y_{split} must hold whole numbers")
    return np.ascontiguousarray(x.reshape(*x.shape[:3], -1)), y.reshape(-1).astype(np.int64)
