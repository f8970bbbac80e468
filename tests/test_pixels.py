"""Formats, depths, and what makes two images the same."""

import runpy
import struct
import warnings
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import Image
from support import picture

from cllight.data import images
from cllight.data.images import read_image
from cllight.data.intake import take_in
from cllight.data.screens import Screen
from cllight.errors import CllightError

GREY = np.random.default_rng(0).integers(0, 256, (24, 32), np.uint8)


def taken(learnt=None, **options):
    return take_in(Path("in"), 16, None, torch.device("cpu"), Screen(learnt or {}), False, **options)


def save(pixels, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def error_of(path, expected):
    return np.abs(np.asarray(read_image(path)).astype(int) - np.asarray(expected)).mean()


@pytest.mark.parametrize("extension", ["ppm", "tga", "pcx", "sgi", "qoi", "jp2", "dds", "dib", "ico", "avif"])
def test_formats(extension):
    image = picture("cat", 0, (32, 32))
    Path("in/cat").mkdir(parents=True)
    image.save(f"in/cat/a.{extension}", quality=100, subsampling="4:4:4")
    assert error_of(taken().entries[0].path, image) <= (extension == "avif")


def test_heic_is_read_upright_with_or_without_its_extension():
    image, exif = picture("cat", 0, (96, 64)), Image.Exif()
    exif[0x0112] = 6
    Path("in/cat").mkdir(parents=True)
    sideways = pillow_heif.from_pillow(image.transpose(Image.Transpose.ROTATE_90))
    for name in ("a.HEIC", "b"):
        sideways.save(f"in/cat/{name}", quality=-1, chroma=444, exif=exif.tobytes())
        assert error_of(f"in/cat/{name}", image) < 1
    assert taken().notes == ["left out 1 repeat of another image, such as in/cat/b"]


@pytest.mark.parametrize(
    ("name", "form", "cause"),
    [("a.eps", "EPS", "format cannot be read"), ("a.jpg", "EPS", "not an image"), ("a.NEF", "TIFF", "raw file")],
)
def test_what_needs_another_program_is_refused(name, form, cause):
    picture("cat", 0).save(name, form)
    with pytest.raises(CllightError, match=cause):
        read_image(name)


@pytest.mark.parametrize(
    ("name", "kind", "white"),
    [
        *((name, "u2", white) for name in ("a.png", "a.tif", "a.pgm") for white in (255, 4095, 65535)),
        ("a.tif", ">u2", 4095),
        *(("a.tif", "i4", white) for white in (255, 4095, 65535)),
        *(("a.tif", "f4", white) for white in (1, 255, 4095, 65535)),
    ],
)
def test_deep_grey(name, kind, white):
    values = GREY / 255 * white
    assert error_of(save((values if kind == "f4" else values.round()).astype(kind), name), GREY[..., None]) == 0


def test_dark_sixteen_bit_images_stay_dark():
    assert error_of(save((GREY // 32).astype("u2") * 257, "widened.png"), GREY[..., None] // 32) == 0
    dim = GREY.astype("u2") * 20 + 3
    assert error_of(save(dim, "dim.png"), (dim[..., None] / 257).round()) == 0
    assert error_of(save(np.zeros((4, 4), "u2"), "black.png"), 0) == 0


@pytest.mark.parametrize("extreme", [-1, 70_000, np.nan, 1.3])
def test_an_unknown_scale_is_refused(extreme):
    with pytest.raises(CllightError, match="their scale"):
        read_image(save(np.array([[0.5, extreme]], "f4"), "a.tif"))


def deep_png(values):
    """Pillow cannot write 16-bit colour."""
    height, width, bands = values.shape
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[bands], 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


def deep_tiff(values, order, compressed):
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if compressed else data
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 122, 277: 3, 278: height}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    entries += struct.pack(f"{order}HHII", 279, 4, 1, len(data))
    return {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, 8, 9) + entries + bytes(4) + data


@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_deep_colour(white):
    colour = np.asarray(picture("cat", 0, (32, 24)))
    values, opaque = (colour / 255 * white).round(), np.full((24, 32), 65535)
    files = [deep_png(values), deep_png(np.dstack([values, opaque]))]
    for content in files + [deep_tiff(values, order, compressed) for order in "<>" for compressed in (False, True)]:
        Path("a").write_bytes(content)
        assert error_of("a", colour) == 0
    Path("a").write_bytes(deep_png(np.dstack([values[..., 0], opaque])))
    assert error_of("a", colour[..., :1]) == 0


def test_a_transparent_value_in_deep_grey():
    Image.fromarray(np.array([[7, 1365]], "u2")).save("a.png", transparency=7)
    assert np.asarray(read_image("a.png"))[0, :, 0].tolist() == [255, 85]


def test_images_read_at_different_scales_are_told():
    save(GREY.astype("u2") * 250, "in/cat/bright.png")
    assert taken().notes == []
    save(GREY.T.astype("u2") * 9, "in/cat/dark.png")
    assert "4095 in 1 (such as in/cat/dark.png), 65535 in 1" in taken().notes[0]


@pytest.mark.parametrize("seed", range(8))
def test_one_pixel_outside_the_centre_makes_another_image(seed):
    random = np.random.default_rng(seed)
    one = random.integers(0, 256, (20, random.integers(22, 90), 3), np.uint8)
    two = one.copy()
    two[random.integers(20), -(seed % 2)] ^= 128
    one, two = (each.swapaxes(0, seed // 4) for each in (one, two))
    for pixels, path in ((one, "in/a/1.png"), (one, "in/a/copy.bmp"), (two, "in/b/1.png")):
        save(pixels, path)
    first = taken()
    learnt = {key: entry.label for key, entry in zip(first.keys, first.entries, strict=True)}
    assert sorted(learnt.values()) == ["a", "b"] and "only outside the centre square" in first.notes[-1]
    margin = (max(one.shape[:2]) - 20) // 2
    save(one.take(range(margin, margin + 20), 1 - seed // 4), "in/b/centre.png")
    assert [entry.path for entry in taken(learnt).entries] == ["in/b/centre.png"]


def test_the_hashes_that_older_learners_hold_are_recognised():
    save(np.arange(16 * 48 * 3).reshape(16, 48, 3).astype("u1"), "in/cat/wide.png")
    stored = -9117287433812099695  # by version 0.2.0
    assert taken({stored: "cat"}).entries == []
    with pytest.raises(CllightError, match="the same centre square was learnt before as dog"):
        taken({stored: "dog"})


def test_another_framing():
    save(GREY, "in/cat/a.png")
    inputs = taken(framing=lambda batch: batch[..., :3, :5]).inputs
    assert inputs.read(torch.tensor([0]))[0, 0].tolist() == GREY[:3, :5].tolist()


def test_importing_and_reading_leave_the_warning_filters_alone():
    with warnings.catch_warnings():
        warnings.resetwarnings()
        runpy.run_path(images.__file__)["read_image"](save(GREY, "a.png"))
        assert warnings.filters == []
