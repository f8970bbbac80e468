"""Which columns of a listing hold the paths, the labels and the splits. In doubt, the user must say."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cllight.data.images import named_like_image
from cllight.data.listing import Columns, letters, some_of, split_named
from cllight.errors import CllightError, require

# Where several columns say the same, the earliest heading here is used.
PATH_HEADINGS = (
    "path", "file", "filename", "filepath", "image", "imagepath", "img", "imgpath", "imagefile", "imgfile", "imagename",
    "imgname", "imagefilename", "fname", "paths", "files", "filenames", "filepaths", "images", "photo", "picture",
)  # fmt: skip
LABEL_HEADINGS = (
    "label", "class", "classname", "category", "labels", "classes", "labelname", "classlabel", "categoryname", "target",
    "classid", "labelid", "categoryid", "classindex", "classidx", "labelindex", "labelidx",
)  # fmt: skip
SPLIT_HEADINGS = {"set", "subset", "partition", "splits", "datasplit", "splitname", "traintest"}
TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}
NO_COLUMN = "none"
MOST_VALUES_SEARCHED = 100


@dataclass(frozen=True, eq=False)
class Column:
    number: int
    heading: str
    cells: list[str]
    files: list[str | None]  # the file that each of the first cells names, if there is one

    @cached_property
    def name(self) -> str:
        return letters(self.heading)

    @cached_property
    def values(self) -> list[str]:
        """Those that are not blank, once each."""
        return [value for value in dict.fromkeys(self.cells) if value]

    @property
    def all_differ(self) -> bool:
        return len(self.values) == len(self.cells) > 2

    @property
    def is_numeric(self) -> bool:
        return not any(map(str.isalpha, "".join(self.values)))

    @cached_property
    def flagged_split(self) -> str | None:
        """The split that a column of true and false stands for, if its heading is one such as ``is_test``."""
        split = split_named(re.sub("^is|(image|img)$", "", self.name))
        return split if split and all(value.lower() in TRUTHS for value in self.values) else None

    def __str__(self) -> str:
        return f"{self.number} ({self.heading or some_of(self.values, 2)})"


def split_in(column: Column, row: int) -> str | None:
    cell = column.cells[row]
    if not column.flagged_split:
        return split_named(cell) if cell else "train"
    if TRUTHS[cell.lower()]:
        return column.flagged_split
    return "test" if column.flagged_split == "train" else "train"


def choose_columns(columns: list[Column], wanted: Columns) -> tuple[Column, Column, Column | None]:
    """The columns of paths, of labels, and of splits if there is one."""
    unsplit = isinstance(wanted.split, str) and wanted.split.lower() == NO_COLUMN
    path, label = _named(columns, wanted.path, "path"), _named(columns, wanted.label, "label")
    split = None if unsplit else _named(columns, wanted.split, "split")
    named = [column for column in (path, label, split) if column]
    require(len(set(named)) == len(named), "two of the options name the same column")
    rest = [column for column in columns if column not in named and (column.values or column.heading)]
    path = path or _path_among(rest)
    rest = [column for column in rest if column is not path]
    label = label or _label_by_heading(rest)
    rest = [column for column in rest if column is not label]
    if not split and not unsplit:
        split = _split_among(rest, is_labelled=label is not None)
    return path, label or _only_label([column for column in rest if column is not split and column.values]), split


def _named(columns: list[Column], wanted: str | int | None, role: str) -> Column | None:
    if wanted is None:
        return None
    text = str(wanted).strip()
    if text.isdecimal():
        matches = [column for column in columns if column.number == int(text)]
    else:
        matches = [column for column in columns if column.heading and column.heading == text]
        matches = matches or [column for column in columns if column.name and column.name == letters(text)]
    require(matches, f"--{role}-column is {wanted}, but the columns are {_listed(columns)}")
    return _one(matches, role)


def _path_among(columns: list[Column]) -> Column:
    headed = _headed(columns, PATH_HEADINGS)
    present = [column for column in columns if any(column.files)]
    candidates = (
        [column for column in headed if column.name == "path"]
        or [column for column in headed if column in present]
        or present
        or headed[:1]
        or [column for column in columns if any(map(named_like_image, column.values))]
    )
    if candidates and all(column.files == candidates[0].files for column in candidates):
        return candidates[0]
    return _one(candidates or columns, "path")


def _label_by_heading(columns: list[Column]) -> Column | None:
    headed = _headed(columns, LABEL_HEADINGS)
    headed = [column for column in headed if column.name == "label"] or headed
    if not headed:
        return None
    # A class's name and its number are one reading.
    return headed[0] if all(_groups_alike(headed[0], other) for other in headed) else _one(headed, "label")


def _only_label(columns: list[Column]) -> Column:
    require(columns, "it has no column of labels; if one is meant as that, name it with --label-column")
    row_numbers = [column for column in columns if column.all_differ and column.is_numeric]
    column = _one([column for column in columns if column not in row_numbers] or columns, "label")
    require(
        not (column.heading and (column.all_differ or column.is_numeric)),
        f"column {column} may not hold labels, and no other does; if it does, say so with --label-column",
    )
    return column


def _split_among(columns: list[Column], is_labelled: bool) -> Column | None:
    candidates = [column for column in columns if column.name == "split"]
    if candidates:
        return _one(candidates, "split")
    for column in columns:
        # Free text and measurements are not worth a search for split names.
        kinds = set(map(split_named, column.values[:MOST_VALUES_SEARCHED]))
        if kinds == {"train"} and not is_labelled and len(columns) == 1:
            continue  # the only class is trains
        if column.values and (_holds_splits(column, kinds) or _surely_flags_splits(column)):
            candidates.append(column)
    if candidates:
        readings = [[split_in(column, row) for row in range(len(column.cells))] for column in candidates]
        return candidates[0] if readings.count(readings[0]) == len(readings) else _one(candidates, "split")
    for column in columns:
        if column.values and (column.name in SPLIT_HEADINGS or column.flagged_split):
            advice = "name it with --split-column" if column.flagged_split else "write train, val or test in it"
            raise CllightError(
                f"column {column}, which holds {some_of(column.values)}, may keep some rows for testing. If so, "
                f"{advice}; if not, pass --split-column {NO_COLUMN}"
            )
    return None


def _surely_flags_splits(column: Column) -> bool:
    """A bare ``train`` may flag the vehicle, and ``is_valid`` the rows that are fit for use."""
    return column.name.startswith("is") and column.flagged_split is not None and column.name != "isvalid"


def _holds_splits(column: Column, kinds: set[str | None]) -> bool:
    named = kinds - {None}
    if column.name in SPLIT_HEADINGS:
        return bool(named)
    # One such word among others is a coincidence: a train among vehicles, or valid beside invalid.
    return len(named) > 1 or (named == kinds and set(map(letters, column.values)) != {"valid"})


def _headed(columns: list[Column], headings: Sequence[str]) -> list[Column]:
    return [column for heading in headings for column in columns if column.name == heading]


def _groups_alike(one: Column, other: Column) -> bool:
    return len(set(zip(one.cells, other.cells, strict=True))) == len(set(one.cells)) == len(set(other.cells))


def _one(candidates: list[Column], role: str) -> Column:
    require(candidates, f"it has no column left for the {role}s")
    require(
        len(candidates) == 1,
        f"the {role}s could be in column {_listed(candidates, ' or ')}; "
        f"say which with --{role}-column, by heading or number",
    )
    return candidates[0]


def _listed(columns: list[Column], joint: str = ", ") -> str:
    return joint.join(map(str, sorted(columns, key=lambda column: column.number)))
