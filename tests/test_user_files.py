"""Files as people have them give what clean ones give, or a message that names them."""

import struct
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import picture, write_classes

from cllight.data import listing
from cllight.data.folder_stream import FolderStream
from cllight.data.images import read_square
from cllight.errors import CllightError


def read(source, skip=False, **options):
    stream = FolderStream(image_size=16, **options)
    stream.add_folder(Path(source), None, None, torch.device("cpu"), skip)
    return stream


def content(stream):
    task = stream.tasks[0]
    return stream.classes, [
        (each[:].x.tolist(), each.labels.tolist()) for each in (task.train, task.validation, task.test)
    ]


def turned(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=98, subsampling=0)


def deep(image, path):
    Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257).save(path)


def indexed(image):
    """With a palette of exactly its colours, which Pillow's own quantiser may merge."""
    colours, indices = np.unique(np.asarray(image).reshape(-1, 3), axis=0, return_inverse=True)
    result = Image.frombytes("P", image.size, indices.astype(np.uint8).tobytes())
    result.putpalette(colours.tobytes())
    return result


def animated(image, path):
    indexed(image).save(path, save_all=True, append_images=[image.rotate(90)])


def cut_out(image, path):
    """Black under the transparent half."""
    pixels = np.array(image.convert("RGBA"))
    pixels[:, :20] = 0
    Image.fromarray(pixels).save(path)


def half_white(image):
    image.paste("white", (0, 0, 20, 24))
    return image


@pytest.mark.parametrize(
    ("name", "save", "expected", "tolerance"),
    [
        *((name, Image.Image.save, None, 0) for name in ("a.BMP", "a.tiff", "a.Png")),
        ("a.webp", lambda image, path: image.save(path, lossless=True), None, 0),
        ("a.gif", animated, None, 0),
        ("png in disguise.jpg", lambda image, path: image.save(path, "PNG"), None, 0),
        ("palette.png", lambda image, path: indexed(image).save(path), None, 0),
        ("cmyk.tif", lambda image, path: image.convert("CMYK").save(path), None, 0),
        ("cmyk.jpg", lambda image, path: image.convert("CMYK").save(path, quality=98), None, 2),
        *((name, turned, None, 0) for name in ("turned.png", "turned.tif")),
        ("turned.JPEG", turned, None, 2),
        ("grey.png", lambda image, path: image.convert("LA").save(path), lambda image: image.convert("L"), 0),
        *((name, deep, lambda image: image.convert("L"), 0) for name in ("deep.png", "deep.tif")),
        ("alpha.png", cut_out, half_white, 0),
        ("large.jpg", lambda image, path: image.resize((2000, 1200), Image.Resampling.NEAREST).save(path), None, 4),
    ],
)
def test_an_image_in_another_form(name, save, expected, tolerance):
    image = picture("cat", 0, (40, 24))
    save(image, name)
    (expected(image) if expected else image).convert("RGB").save("clean.png")
    assert np.abs(read_square(name, 16).astype(int) - read_square("clean.png", 16)).mean() <= tolerance


def test_a_cluttered_folder(tmp_path):
    clean = read(write_classes("clean", ["café", "dog"], 8))
    messy = write_classes("messy", ["café", "dog"], 8)
    (messy / "café").rename(messy / unicodedata.normalize("NFD", "café"))
    (messy / "dog/deep/er").mkdir(parents=True)
    (messy / "dog/0.png").rename(messy / "dog/deep/er/zz.PNG")
    (messy / "dog/1.png").rename(messy / "dog/no extension")
    Path("outside").mkdir()
    (messy / "dog/2.png").rename("outside/2.png")
    (messy / "dog/link").symlink_to(tmp_path / "outside")
    (messy / "dog/loop").symlink_to(tmp_path / "messy")
    picture("dog", 3).save(messy / "dog/copy.bmp")
    for junk in (".DS_Store", "dog/._3.png", "dog/Thumbs.db", "__MACOSX/dog/._1.png", "dog/notes.txt", "README.md"):
        (messy / junk).parent.mkdir(parents=True, exist_ok=True)
        (messy / junk).write_text("junk")
    found = read(messy)
    assert content(found) == content(clean)
    assert [note.partition(",")[0] for note in found.notes] == [
        "left out 2 files that are not images",
        "left out 1 repeat of another image",
        "1 of the classes hold further folders",
    ]


@pytest.mark.parametrize(
    ("opening", "line", "ending"),
    [
        ("path,label\n", '"{path}","{label}"', "\n"),
        ("\ufeffPath;Label\r\n", "{path};{label}", "\r\n"),
        ("", '"{path}","{label}"', "\r"),
        ("sep=;\nMy photos;;\n;;\nid;Class;File name\n", "7; {label} ;{windows}", "\n;;\n"),
        ("label\tpath\tnote\n", "{label}\t{absolute}\tfine", "\n\n"),
        ('"path","label",,\n', '"{path}", "{label}",,', "\n"),
    ],
)
def test_a_csv_file_as_spreadsheets_save_it(opening, line, ending):
    clean = read(write_classes("set/images", ["big, red", "=1+1"], 5))
    rows = [
        line.format(
            path=path,
            windows=str(path).replace("/", "\\"),
            absolute=Path("set", path).absolute(),
            label=path.parent.name,
        )
        for path in (each.relative_to("set") for each in Path("set").rglob("*.png"))
    ]
    Path("set/list.csv").write_bytes((opening + ending.join(rows) + ending).encode())
    assert content(read("set/list.csv")) == content(clean)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\na/cat/0.png,café\n".encode("cp1252"), "CSV UTF-8"),
        (b"one,two\n1,2\n", "needs the columns path and label"),
        (b"", "needs the columns path and label"),
        (b"path,label\na/cat/0.png,cat\na/cat/1.png,\n", "line 3"),
        (b"path,label\na/cat/0.png,cat\na/cat/1.png,big,red\n", "line 3: it has more than 2 columns"),
        (b"path,label\na/cat/0.png,cat\na/gone.png,cat\n", r"a/gone\.png: there is no such file"),
    ],
)
def test_a_bad_csv_file(text, cause):
    write_classes("a", ["cat"], 2)
    Path("list.csv").write_bytes(text)
    with pytest.raises(CllightError, match=cause):
        read("list.csv")


def test_splits_and_classes_that_look_like_them():
    for split, count, start in (("Train", 8, 0), ("val", 2, 10), ("test", 3, 20)):
        write_classes(f"split/{split}", ["cat", "dog"], count, start)
    task = read("split").tasks[0]
    assert [len(each) for each in (task.train, task.validation, task.test)] == [16, 4, 6]
    assert read(write_classes("vehicles", ["train", "bus"])).classes == ["bus", "train"]
    write_classes("nested/train", ["steam"])
    assert read(write_classes("nested", ["bus"])).classes == ["bus", "train"]


def png_header(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_every_problem_is_named_before_training(caplog):
    for split, start in (("train", 0), ("test", 50)):
        write_classes(f"a/{split}", ["cat", "dog"], 6, start)
    clean = content(read("a"))
    Path("a/train/cat/cut.png").write_bytes(Path("a/train/cat/0.png").read_bytes()[:150])
    Path("a/train/cat/empty.jpg").touch()
    Path("a/train/cat/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    Path("a/train/cat/huge.png").write_bytes(png_header(13_200, 13_200))
    Path("a/train/cat/bomb.png").write_bytes(png_header(90_000, 90_000))
    Path("a/train/cat/dangling.png").symlink_to("gone")
    Path("a/train/bare").mkdir()
    picture("cat", 99).save("a/train/loose.png")
    picture("cat", 0).save("a/test/cat/leak.png")
    for label in ("cat", "dog"):
        picture("cat", 77).save(f"a/train/{label}/both.png")
    write_classes("a/test", ["orphan"], 1)
    with pytest.raises(CllightError, match="--skip-problems") as refused:
        read("a")
    skipped = read("a", skip=True)
    assert content(skipped) == clean
    for told in (str(refused.value) + caplog.text, " ".join(skipped.notes)):
        for name in (
            "cut.png",
            "empty.jpg",
            "phone.HEIC",
            "dangling.png",
            "train/bare",
            "loose.png",
            "leak.png",
            "cat/both.png",
            "dog/both.png",
            "orphan",
        ):
            assert name in told
        assert told.count("more than 170,000,000 pixels") == 2


def test_too_many_classes_are_refused_before_any_image_is_read(monkeypatch):
    monkeypatch.setattr(listing, "MOST_CLASSES", 2)
    for name in "abc":
        Path("many", name).mkdir(parents=True)
    with pytest.raises(CllightError, match="3 classes, and the limit is 2"):
        read("many")
