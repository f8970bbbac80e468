"""Which classes make up each task."""

import numpy as np

from cllight.errors import require

# The fine labels of each of CIFAR-100's coarse labels.
SUPERCLASSES = (
    (4, 30, 55, 72, 95), (1, 32, 67, 73, 91), (54, 62, 70, 82, 92), (9, 10, 16, 28, 61), (0, 51, 53, 57, 83),
    (22, 39, 40, 86, 87), (5, 20, 25, 84, 94), (6, 7, 14, 18, 24), (3, 42, 43, 88, 97), (12, 17, 37, 68, 76),
    (23, 33, 49, 60, 71), (15, 19, 21, 31, 38), (34, 63, 64, 66, 75), (26, 45, 77, 79, 99), (2, 11, 35, 46, 98),
    (27, 29, 44, 78, 93), (36, 50, 65, 74, 80), (47, 52, 56, 59, 96), (8, 13, 48, 58, 90), (41, 69, 81, 85, 89),
)  # fmt: skip


def _order(count: int, seed: int | None) -> np.ndarray:
    # NumPy's legacy generator, because the published class orders come from it.
    return np.arange(count) if seed is None else np.random.RandomState(seed).permutation(count)


def even_groups(classes: int, tasks: int, seed: int | None) -> list[list[int]]:
    """Where the classes do not divide evenly, the first tasks take one more."""
    require(tasks <= classes, f"data.tasks is {tasks}, but the data has only {classes} classes")
    return [group.tolist() for group in np.array_split(_order(classes, seed), tasks)]


def superclass_groups(classes: int, tasks: int, seed: int | None) -> list[list[int]]:
    require(classes == 100 and tasks == 20, "data.superclasses needs CIFAR-100 and data.tasks 20")
    return [list(SUPERCLASSES[index]) for index in _order(20, seed)]


def scramble(images: np.ndarray) -> np.ndarray:
    """Read planar records as if they were interleaved, as the loaders behind the published Superclass figures do."""
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2)).reshape(images.shape)
