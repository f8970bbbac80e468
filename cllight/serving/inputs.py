"""A path, a file's bytes, a PIL image or an array as RGB pixels, all by the rules for files."""

import io
import os
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from cllight.data.depth import from_values
from cllight.data.images import REFUSED_FORMATS, decoded, read_image, reading, upright_rgb
from cllight.errors import require

FORMS = "a path, bytes, a binary file, a PIL image or an array"
MOST_CHANNELS = 4

_opening = threading.Lock()  # Pillow reads an image when it is first used, and two threads must not do so at once


def is_one_image(given: Any) -> bool:
    if hasattr(given, "dtype") and getattr(given.dtype, "kind", None) not in ("O", "U"):  # numbers, not paths
        return given.ndim != 4
    is_file = isinstance(given, str | bytes | bytearray | memoryview) or hasattr(given, "read")
    return is_file or not isinstance(given, Iterable)


def path_of(source: Any) -> str | None:
    return os.fsdecode(source) if isinstance(source, str | os.PathLike) else None


def as_image(source: Any, name: str, side: int | None = None) -> Image.Image:
    """``name`` stands in an error for an image that has no path. A file is decoded as it is learnt, for ``side``."""
    if (path := path_of(source)) is not None:
        require(not os.path.isdir(path), f"{path}: it is a folder; give a list of its images")
        return read_image(path, side)
    with reading(name):
        if isinstance(source, Image.Image):
            return _from_pil(source)
        if isinstance(source, bytes | bytearray | memoryview):
            return decoded(io.BytesIO(source), side)
        if hasattr(source, "read"):
            return decoded(io.BytesIO(source.read()), side)
        require(hasattr(source, "__array__"), f"it is of type {type(source).__name__}, and not {FORMS}")
        return upright_rgb(_from_array(np.asarray(source)))[0]


def _from_pil(image: Image.Image) -> Image.Image:
    require(image.format not in REFUSED_FORMATS, "its format cannot be read; export it as PNG")
    with _opening:
        return upright_rgb(image)[0]


def _from_array(values: np.ndarray) -> Image.Image:
    shape = " × ".join(map(str, values.shape))
    require(values.dtype.kind in "biuf", f"its values are of type {values.dtype}, not numbers")
    require(values.size, "it has no pixels")
    require(
        values.ndim == 2 or (values.ndim == 3 and values.shape[2] <= MOST_CHANNELS),
        f"an array is height × width, or height × width × 1 to {MOST_CHANNELS} channels, but this is {shape}; "
        "move the channels last, and give several grey images as a list",
    )
    return from_values(np.atleast_3d(values * np.uint8(255) if values.dtype == bool else values))[0]
