"""Image files as 8-bit RGB pixels."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image
from torch import Tensor

from cllight.errors import CllightError, require

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
EXTENSIONS = {".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
# Pictures that cannot be read. They are reported, where any other file is taken for a note.
UNSUPPORTED = {
    ".arw", ".avif", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".heic", ".heif", ".ico", ".jp2", ".jxl", ".nef", ".orf",
    ".pgm", ".ppm", ".psd", ".raf", ".raw", ".rw2", ".svg", ".tga",
}  # fmt: skip
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180, 4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE, 6: Image.Transpose.ROTATE_270, 7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}  # fmt: skip
MOST_PIXELS = 170_000_000  # just under where Pillow itself refuses

Item = TypeVar("Item")
Result = TypeVar("Result")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def looks_like_image(path: str) -> bool:
    extension = os.path.splitext(path)[1].lower()
    if extension in EXTENSIONS or extension in UNSUPPORTED:
        return True
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


def read_image(path: str, least_side: int | None = None) -> Image.Image:
    """Upright, with 16-bit values scaled and transparent parts on white.

    With ``least_side``, a large JPEG is decoded at a fraction of its size that is no smaller than that.
    """
    try:
        require(os.path.isfile(path), "there is no such file")
        with Image.open(path, formats=FORMATS) as file:
            require(file.width * file.height <= MOST_PIXELS, f"it has more than {MOST_PIXELS:,} pixels")
            if least_side:
                file.draft(None, (least_side, least_side))
            file.load()
            # ImageOps.exif_transpose would also rewrite the tags, and fails on some cameras' mistyped ones.
            turn = TURNS.get(file.getexif().get(ExifTags.Base.Orientation, 1))
            return _as_rgb(file if turn is None else file.transpose(turn))
    except Image.DecompressionBombError as error:
        raise CllightError(f"{path}: it has more than {MOST_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise CllightError(f"{path}: it is damaged, or is not a JPEG, PNG, WebP, BMP, TIFF or GIF image") from error
    except Exception as error:  # decoders raise many kinds of error on damaged files
        raise CllightError(f"{path}: {error}") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        require(
            values.min() >= 0 and values.max() <= white,
            f"its values lie outside 0 to {white}, so their scale is unknown",
        )
        image = Image.fromarray((values.astype(np.float32) * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_square(images: Tensor, side: int) -> Tensor:
    """The centre square of uint8 images, at ``side`` pixels. An exported model runs this same code."""
    height, width = images.shape[2:]
    shorter = torch.sym_min(height, width)
    square = images.movedim(1, -1)
    for axis, start in ((1, (height - shorter) // 2), (2, (width - shorter) // 2)):
        # A slice would tie an exported model to portrait or to landscape images.
        gather = torch.compiler.is_exporting()
        square = (
            square.index_select(axis, torch.arange(shorter) + start) if gather else square.narrow(axis, start, shorter)
        )
    square = square.contiguous().movedim(-1, 1)
    return F.interpolate(square, (side, side), mode="bicubic", antialias=True)


def read_square(path: str, side: int, quick: bool = True) -> np.ndarray:
    """side × side × 3. ``quick`` lets a large JPEG be decoded at a reduced size, which moves pixels very slightly."""
    pixels = torch.from_numpy(np.array(read_image(path, 2 * side if quick else None)))
    return to_square(pixels[None].movedim(-1, 1), side)[0].movedim(0, -1).contiguous().numpy()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result | CllightError]:
    """Results in order, computed by threads that stay at most ``ahead`` items in front of the reader."""

    def attempt(item: Item) -> Result | CllightError:
        try:
            return work(item)
        except CllightError as error:
            return CllightError(str(error))  # without the traceback, which would keep the pixels alive

    pending: deque[Future[Result | CllightError]] = deque()
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        for item in items:
            pending.append(pool.submit(attempt, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
