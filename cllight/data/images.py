"""Image files as 8-bit RGB pixels. Only what resizes them imports torch, so that predicting need not."""

import os
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image

from cllight.data.depth import to_eight_bits
from cllight.errors import CllightError, require
from cllight.host import usable_cores

if TYPE_CHECKING:
    from torch import Tensor

# Pillow needs an outside program for EPS, which IPTC can wrap, and for WMF. The rest it can only identify.
REFUSED_FORMATS = {"EPS", "IPTC", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
# Pillow would take many of these for TIFF files, and read their thumbnails.
CAMERA_RAW = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"}
# Pictures that cannot be read. They are reported, where any other file is taken for a note.
UNSUPPORTED = CAMERA_RAW | {".dcm", ".emf", ".eps", ".exr", ".jxl", ".raw", ".svg", ".wmf"}
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT, 3: Image.Transpose.ROTATE_180, 4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE, 6: Image.Transpose.ROTATE_270, 7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}  # fmt: skip
SKETCH_SIDE, GLANCE_SIDE = 8, 64
MOST_PIXELS = 170_000_000  # just under where Pillow itself refuses

Item = TypeVar("Item")
Result = TypeVar("Result")
Framing = Callable[["Tensor"], "Tensor"]  # uint8 images of any size to one fixed size, in place of the centre square


@cache
def _formats() -> tuple[str, ...]:
    import pillow_heif

    Image.preinit()  # puts the common formats first
    Image.init()
    pillow_heif.register_heif_opener()
    # A format with no signature is tried last, or it could claim another's file.
    return tuple(sorted((name for name in Image.ID if name not in REFUSED_FORMATS), key=_has_no_signature))


def _has_no_signature(name: str) -> bool:
    return Image.OPEN[name][1] is None


@cache
def _extensions() -> set[str]:
    formats = _formats()
    return {extension for extension, name in Image.registered_extensions().items() if name in formats} | UNSUPPORTED


def _extension(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def named_like_image(path: str) -> bool:
    return _extension(path) in _extensions()


def looks_like_image(path: str) -> bool:
    if named_like_image(path):
        return True
    try:
        with Image.open(path, formats=[name for name in _formats() if not _has_no_signature(name)]):
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning)


def read_image(path: str, side: int | None = None) -> Image.Image:
    """Upright, with deep values scaled to 8 bits and transparent parts on white.

    For a network that sees ``side`` pixels, a large JPEG is decoded at a fraction of its size, at least twice that.
    ``info["white"]`` is the value that was taken for white, where the file's depth left that open.
    """
    with reading(path):
        advice = "" if _extension(path) else "; a path needs its extension, such as .jpg"
        require(os.path.isfile(path), f"there is no such file{advice}")
        require(_extension(path) not in CAMERA_RAW, "it is a camera's raw file; export it as JPEG, PNG or TIFF")
        return decoded(path, side)


def decoded(source: str | BinaryIO, side: int | None = None) -> Image.Image:
    with Image.open(source, formats=_formats()) as file:
        if side and file.format in ("JPEG", "MPO"):  # for HEIC, a draft would be an embedded thumbnail
            _require_size(file)
            file.draft(None, (2 * side, 2 * side))
        image, white = upright_rgb(file)
        image.info["white"] = white
        return image


def upright_rgb(opened: Image.Image) -> tuple[Image.Image, int | None]:
    """It is ``opened`` itself if there is nothing to change. Also returns the value that was taken for white."""
    _require_size(opened)
    image, white = to_eight_bits(opened)
    # ImageOps.exif_transpose would also rewrite the tags, and fails on some cameras' mistyped ones.
    turn = TURNS.get(opened.getexif().get(ExifTags.Base.Orientation, 1))
    image = _as_rgb(image)
    if turn is not None:
        image = image.transpose(turn)
        image.info = {}  # or its tags would have it turned again
    return image, white


def _require_size(image: Image.Image) -> None:
    require(image.width and image.height, "it has no pixels")
    require(image.width * image.height <= MOST_PIXELS, f"it has more than {MOST_PIXELS:,} pixels")


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Any failure becomes one line that starts with ``path``, or with whatever else names the image."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise CllightError(f"{path}: it has more than {MOST_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise CllightError(f"{path}: {_why_unidentified(path)}") from error
    except Exception as error:  # decoders raise many kinds of error on damaged files
        raise CllightError(f"{path}: {error}") from error


def _why_unidentified(path: str) -> str:
    if _extension(path) in UNSUPPORTED:
        return "its format cannot be read; export it as PNG"
    if _extension(path) in (".csv", ".tsv"):
        return "it is a listing, not an image; give the images themselves, or their folder"
    return "it is damaged, or is not an image" if named_like_image(path) else "it is not an image"


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def to_square(images: "Tensor", side: int) -> "Tensor":
    """The centre square of uint8 images, at ``side`` pixels. An exported model runs this same code."""
    import torch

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
    return torch.nn.functional.interpolate(square, (side, side), mode="bicubic", antialias=True)


class Sketch(NamedTuple):
    """The whole image at a glance, which re-encoding and resizing hardly change."""

    pixels: np.ndarray  # SKETCH_SIDE × SKETCH_SIDE × 3
    size: tuple[int, int]  # as it was decoded


class Picture(NamedTuple):
    square: np.ndarray  # side × side × 3
    margins: bytes  # a checksum of what the square leaves out
    white: int | None
    sketch: Sketch
    glance: np.ndarray | None  # the whole image in grey, GLANCE_SIDE × GLANCE_SIDE; only a signature needs it


def read_picture(path: str, side: int, framing: Framing | None = None, with_glance: bool = False) -> Picture:
    """What ``read_square`` gives, with what tells this image from another that has the same centre."""
    image = read_image(path, side)
    pixels, shorter = np.array(image), min(image.size)
    axis = int(image.width > image.height)
    start = (max(image.size) - shorter) // 2
    before, _, after = np.split(pixels, [start, start + shorter], axis)
    margins = b"".join(zlib.crc32(np.ascontiguousarray(part).data).to_bytes(4) for part in (before, after))
    small = image.resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR, reducing_gap=8)
    sketch = Sketch(np.array(small), image.size)
    glance = _glance_at(image) if with_glance else None
    return Picture(_framed(pixels, side, framing), bytes([axis]) + margins, image.info["white"], sketch, glance)


def _glance_at(image: Image.Image) -> np.ndarray:
    return np.array(image.convert("L").resize((GLANCE_SIDE, GLANCE_SIDE), Image.Resampling.BILINEAR))


def read_square(path: str, side: int, framing: Framing | None = None) -> np.ndarray:
    """side × side × 3."""
    return _framed(np.array(read_image(path, side)), side, framing)


def _framed(pixels: np.ndarray, side: int, framing: Framing | None) -> np.ndarray:
    import torch

    images = torch.from_numpy(pixels)[None].movedim(-1, 1)
    return (framing(images) if framing else to_square(images, side))[0].movedim(0, -1).contiguous().numpy()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result | CllightError]:
    """Results in order, computed by threads that stay at most ``ahead`` items in front of the reader."""

    def attempt(item: Item) -> Result | CllightError:
        try:
            return work(item)
        except CllightError as error:
            return CllightError(str(error))  # without the traceback, which would keep the pixels alive

    pending: deque[Future[Result | CllightError]] = deque()
    pool = ThreadPoolExecutor(min(16, usable_cores()))
    try:
        for item in items:
            pending.append(pool.submit(attempt, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
