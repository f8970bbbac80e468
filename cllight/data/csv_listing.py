"""Read a CSV file that lists images, as spreadsheets and scripts save it."""

import csv
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple
from itertools import islice
from pathlib import Path

from cllight.data.csv_columns import LABEL_HEADINGS, NO_COLUMN, PATH_HEADINGS, Column, choose_columns, split_in
from cllight.data.csv_rows import Row, read_rows
from cllight.data.images import looks_like_image, named_like_image
from cllight.data.listing import Columns, Entry, Found, class_name, letters
from cllight.errors import CllightError, require
from cllight.text import from_csv

TOP_ROWS = 20  # searched for the headings, and for files that exist
SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


def list_csv(file: Path, wanted: Columns, to_learn: bool = True) -> Found:
    """A listing that is only to be tested on needs no training image."""
    headings, rows = _read_table(file, wanted)
    lengths = Counter(len(cells) for _, cells in rows)
    width = len(headings) or max(sorted(lengths), key=lengths.__getitem__)
    columns = []
    for index in range(width):
        cells = [row[index] if index < len(row) else "" for _, row in rows]
        files = [_image_named(cell, file.parent) for cell in cells[:TOP_ROWS]]
        columns.append(Column(index + 1, headings[index] if headings else "", cells, files))
    try:
        paths, labels, splits = choose_columns(columns, wanted)
    except CllightError as error:
        raise CllightError(f"{file}: {error}") from error
    found, names = Found(), _class_names(labels.cells)
    for place, (line, cells) in enumerate(rows):
        path, label = paths.cells[place], labels.cells[place]
        split = split_in(splits, place) if splits else "train"
        if any(cells[width:]):
            problem = f"it has more than {width} columns; quote text that holds the separator"
        elif label.startswith('"') and label.count('"') == 1:
            problem = "its label has a quotation mark that is not closed"
        elif "\n" in label:
            problem = "its label runs over several lines, as it does where a quotation mark is not closed"
        elif not path or not label or label in SPREADSHEET_ERRORS:
            problem = "it needs a path and a label"
        elif not split:
            assert splits
            problem = f"its split, {splits.cells[place]}, is not train, val or test"
        else:
            found.entries.append(Entry(_locate(path, file.parent), names[label], split))
            continue
        found.problems.append(f"{file}, line {line}: {problem}")
    if to_learn and splits and found.entries and all(entry.split != "train" for entry in found.entries):
        raise CllightError(
            f"{file} holds no training image, going by column {splits}; --split-column {NO_COLUMN} learns every row"
        )
    if to_learn:
        found.require_training_images(file)
    if labels.heading and labels.name not in LABEL_HEADINGS and wanted.label is None:
        found.notes.append(f"the labels are taken from column {labels}; --label-column names another")
    return found


def _read_table(file: Path, wanted: Columns) -> tuple[list[str], list[Row]]:
    """The headings, if there are any, and the rows below them."""
    content = file.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
        delimiter, headings, start = _find_table(text, file, wanted)
        rows = islice(_rows(text, delimiter, file), start, None)
        return headings, [row for row in rows if row[1] != headings]  # joined files repeat their headings
    except (UnicodeDecodeError, csv.Error) as error:
        raise CllightError(
            f"{file} is not a folder, or a CSV file in UTF-8 or UTF-16; from a spreadsheet, save it as CSV UTF-8"
        ) from error


def _find_table(text: str, file: Path, wanted: Columns) -> tuple[str, list[str], int]:
    """The separator, any headings, and how many rows come before the data."""
    tops = {}
    for delimiter in ",;\t|":
        tops[delimiter] = [cells for _, cells in islice(_rows(text, delimiter, file), TOP_ROWS)]
        for index, cells in enumerate(tops[delimiter]):
            if _are_headings(cells, wanted):
                return delimiter, cells, index + 1
    # With no familiar headings, the separator is the one that lays bare the most images.
    marks = {delimiter: [_evidence(cells, file.parent) for cells in top] for delimiter, top in tops.items()}
    delimiter = max(marks, key=lambda separator: sum(marks[separator]))
    require(
        any(marks[delimiter]),
        f"{file} needs the columns path and label, but no row near its top has both an image file's name and a label. "
        "Write each path with its extension, such as .jpg; --path-column names the column that holds them",
    )
    top = tops[delimiter]
    start = next(index for index, mark in enumerate(marks[delimiter]) if mark)
    if start:
        below = [cells for _, cells in islice(_rows(text, delimiter, file), start, None)]
        while start and _is_mistyped_row(top[start - 1], below, file.parent):
            start -= 1
    above = [cells for cells in top[:start] if sum(map(bool, cells)) > 1]
    return delimiter, above[-1] if above else [], start


def _is_mistyped_row(cells: list[str], below: list[list[str]], beside: Path) -> bool:
    """Whether a row that lists no image is still more like the rows ``below`` than like a title or their headings."""
    if len(cells) > 1 and cells == [str(number) for number in range(len(cells))]:
        return False  # pandas numbers the columns that have no name
    if any(named_like_image(word) for cell in cells for word in re.split(r"[\s,;|]", cell)):
        return True
    if any(cell and cell == other for row in below for cell, other in zip(cells, row, strict=False)):
        return True
    return any(
        _is_mistyped_path(cell, path, beside)
        for row in below[:TOP_ROWS]
        for cell, path in zip(cells, row, strict=False)
        if _is_image(path, beside)
    )


def _is_mistyped_path(cell: str, path: str, beside: Path) -> bool:
    """Whether it shares the folder of ``path`` or its numbering, or lacks only its extension."""
    folder, stem, (other_stem, extension) = os.path.dirname(path), os.path.splitext(cell)[0], os.path.splitext(path)
    return bool(
        (folder and cell.startswith(f"{folder}/"))
        or (re.search(r"\d", stem) and re.split(r"\d+", stem) == re.split(r"\d+", other_stem))
        or _image_named(stem + extension, beside)
    )


def _rows(text: str, delimiter: str, file: Path) -> Iterator[Row]:
    try:
        yield from read_rows(text, delimiter, lambda cell: _is_image(cell, file.parent))
    except CllightError as error:
        raise CllightError(f"{file}: {error}") from error


def _class_names(labels: list[str]) -> dict[str, str]:
    """Each label's class. Those that differ only in the kind of space, or as 7 and 7.0, take the commoner spelling."""
    spellings: dict[str, str] = {}
    names = {}
    for label, _ in Counter(labels).most_common():
        name = class_name(from_csv(label))
        names[label] = spellings.setdefault(re.sub(r"^(\d+)\.0$", r"\1", " ".join(name.split())), name)
    return names


def _are_headings(cells: list[str], wanted: Columns) -> bool:
    names = set(map(letters, cells))
    path, label, _ = (letters(str(name)) if name and not str(name).isdecimal() else None for name in astuple(wanted))
    return all(
        chosen in names or not names.isdisjoint(usual)
        for chosen, usual in ((path, PATH_HEADINGS), (label, LABEL_HEADINGS))
    )


def _evidence(cells: list[str], beside: Path) -> int:
    """That this is a row of data: 2 if it names an image that is there, 1 if it only seems to."""
    if len(cells) < 2:
        return 0
    if any(_image_named(cell, beside) for cell in cells):
        return 2
    return int(any(map(named_like_image, cells)))


def _is_image(cell: str, beside: Path) -> bool:
    return named_like_image(cell) or _image_named(cell, beside) is not None


def _image_named(cell: str, beside: Path) -> str | None:
    path = _locate(cell, beside)
    return os.path.realpath(path) if os.path.isfile(path) and looks_like_image(path) else None


def _locate(cell: str, beside: Path) -> str:
    """A path is relative to the CSV file, and may have been typed on another system."""
    cell = from_csv(cell)
    spellings = [cell, *(unicodedata.normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD"))]
    paths = [os.path.join(beside, os.path.expanduser(spelling)) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])
