"""Which image files a folder or a CSV file holds, and under which labels. No image is decoded here."""

import csv
import io
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cllight.data.images import looks_like_image
from cllight.errors import CllightError, require
from cllight.text import from_csv

SPLITS = {
    "train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test",
    "testing": "test",
}  # fmt: skip
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information"}
PATH_HEADINGS = ("path", "file", "filename", "filepath", "image", "imagepath")
LABEL_HEADINGS = ("label", "class", "classname", "category")
MOST_CLASSES = 10_000


class Entry(NamedTuple):
    path: str
    label: str
    split: str


@dataclass(frozen=True)
class Columns:
    """Which columns of a CSV file to read, each by its heading or its number from 1. None leaves one to be found."""

    path: str | int | None = None
    label: str | int | None = None
    split: str | int | None = None


@dataclass
class Found:
    entries: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def drop_untrained_classes(self) -> None:
        trained = {entry.label for entry in self.entries if entry.split == "train"}
        orphans = {entry.label: entry.path for entry in self.entries if entry.label not in trained}
        self.problems += [f"{path}: its class, {label}, has no training image" for label, path in orphans.items()]
        self.entries = [entry for entry in self.entries if entry.label in trained]

    def images_under(self, folder: str) -> Iterator[str]:
        """Through nested folders and links, visiting each real folder once."""
        visited = {os.path.realpath(folder), *map(str, Path(os.path.abspath(folder)).parents)}

        def unreadable(error: OSError) -> None:
            self.problems.append(f"{error.filename}: {error.strerror}")

        for parent, children, names in os.walk(folder, followlinks=True, onerror=unreadable):
            targets = {
                os.path.realpath(os.path.join(parent, child)): child
                for child in sorted(children)
                if not _is_clutter(child)
            }
            children[:] = [child for target, child in targets.items() if target not in visited]
            visited |= targets.keys()
            yield from self.images_among(parent, names)

    def images_among(self, parent: str, names: list[str]) -> Iterator[str]:
        for path in (os.path.join(parent, name) for name in sorted(names) if not _is_clutter(name)):
            if not os.path.exists(path):
                self.problems.append(f"{path}: it is a link to nothing")
            elif os.path.isfile(path) and looks_like_image(path):
                yield path
            else:
                self.other_files.append(path)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def printable(text: str) -> str:
    """Bytes of a file name that are not UTF-8 are shown as escapes."""
    return os.fsencode(text).decode(errors="backslashreplace")


def class_name(text: str) -> str:
    """One spelling for composed and decomposed accents."""
    return unicodedata.normalize("NFC", printable(text)).strip()


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _is_clutter(path.name))


def _list_folder(folder: Path, found: Found) -> None:
    children = _subfolders(folder)
    named = {child: SPLITS.get(child.name.lower()) for child in children}
    divided = all(named.values()) and any(split == "train" and _subfolders(child) for child, split in named.items())
    require(children, f"{folder} holds no class folder: put each class's images in a folder of its own")
    for parent, split in {folder: "train", **(named if divided else {})}.items():
        loose = found.images_among(str(parent), [path.name for path in parent.iterdir() if not path.is_dir()])
        found.problems += [f"{path}: it is in no class folder" for path in list(loose)]
        classes = [] if divided and parent == folder else _subfolders(parent)
        require_class_count(len(classes), parent)
        for path in classes:
            label = class_name(path.name)
            entries = [Entry(image, label, str(split)) for image in found.images_under(str(path))]
            found.entries += entries
            if not entries:
                found.problems.append(f"{path}: this class folder holds no image")


def _heading(cell: str) -> str:
    return "".join(filter(str.isalpha, cell.lower()))


def _locate(cell: str, beside: Path) -> str:
    """A path is relative to the CSV file, and may have been typed on another system."""
    spellings = [cell, *(unicodedata.normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD"))]
    paths = [os.path.join(beside, os.path.expanduser(spelling)) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])


def _rows_and_columns(text: str, file: Path) -> tuple[list[tuple[int, list[str]]], list[int], int]:
    """The numbered data rows, the columns of path, label and any split, and how many columns a row may have."""
    tables = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
        for index, (_, cells) in enumerate(rows[:20]):
            headings = [_heading(cell) for cell in cells]
            columns = [
                [headings.index(name) for name in names if name in headings][:1]
                for names in (PATH_HEADINGS, LABEL_HEADINGS, ("split",))
            ]
            if columns[0] and columns[1]:
                body = [row for row in rows[index + 1 :] if row[1] != cells]
                return body, [each for column in columns for each in column], len(cells)
        tables.append(rows)
    for rows in tables:
        if rows and len(rows[0][1]) > 1 and os.path.isfile(_locate(from_csv(rows[0][1][0]), file.parent)):
            return rows, [0, 1], 2
    raise CllightError(
        f"{file} needs the columns path and label, under a heading or starting with the path of an image"
    )


def _list_csv(file: Path, found: Found) -> None:
    try:
        rows, columns, width = _rows_and_columns(file.read_bytes().decode("utf-8-sig"), file)
    except (UnicodeDecodeError, csv.Error) as error:
        raise CllightError(
            f"{file} is not a folder or a UTF-8 CSV file; from a spreadsheet, save it as CSV UTF-8"
        ) from error
    for line, cells in rows:
        path, label, *split = (from_csv(cells[column]) if column < len(cells) else "" for column in columns)
        part = SPLITS.get("".join(split).lower() or "train")
        if any(cells[width:]):
            found.problems.append(
                f"{file}, line {line}: it has more than {width} columns; quote text that holds the separator"
            )
        elif not path or not label or not part:
            found.problems.append(
                f"{file}, line {line}: it needs a path and a label, and any split must be train, val or test"
            )
        else:
            found.entries.append(Entry(_locate(path, file.parent), class_name(label), part))


def require_class_count(count: int, source: Path) -> None:
    require(count <= MOST_CLASSES, f"{source} makes {count:,} classes, and the limit is {MOST_CLASSES:,}")


def list_images(source: Path, columns: Columns | None = None, run: Path | None = None) -> Found:
    """A folder for each class, with or without split folders above them, or a CSV file of ``path,label``."""
    require(source.exists(), f"there is no folder or CSV file {source}")
    found = Found()
    (_list_folder if source.is_dir() else _list_csv)(source, found)
    trained = {entry.label for entry in found.entries if entry.split == "train"}
    require(trained, "; ".join([f"{source} holds no training image", *found.problems[:3]]))
    require_class_count(len(trained), source)
    return found
