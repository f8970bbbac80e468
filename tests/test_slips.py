"""A slip in a listing or a command loses nothing, and is told in plain words."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support import QUIET, SMALL_BACKBONE, files_in, write_classes

import cllight
from cllight.data.images import read_image
from cllight.data.intake import list_images
from cllight.errors import CllightError

PAIRS = [(f"{label}/{index}.png", label) for label in ("cat", "dog") for index in range(3)]


def listed(lines):
    write_classes(".", ["cat", "dog"], 3)
    Path("list.csv").write_text("\n".join(lines))
    found = list_images(Path("list.csv"))
    assert not found.problems
    return [(Path(entry.path).as_posix(), entry.label) for entry in found.entries]


@pytest.mark.parametrize("layout", ["{0},{1},{2}", "{2}\t{0}\t{1}", "{0};{2};{1}"])
@pytest.mark.parametrize(
    "notes",
    [{3: '"blurry'}, {5: '"blurry'}, {1: '"', 4: '"'}, {1: '"', 2: '"', 3: '"'}, {0: '"far', 2: '"real\ncell"'}],
)
def test_a_stray_quotation_mark_drops_no_row(layout, notes):
    rows = [layout.format(*pair, notes.get(row, "ok")) for row, pair in enumerate(PAIRS)]
    assert listed([layout.format("path", "label", "notes"), *rows]) == PAIRS


def test_a_stray_quotation_mark_above_more_than_a_cell_can_hold():
    rows = [f"{path},{label},{'x' * 50_000}" for path, label in PAIRS[1:]]
    assert listed(["path,label,notes", 'cat/0.png,cat,"blurry', *rows]) == PAIRS


def test_a_quotation_that_may_hold_a_row_is_refused():
    with pytest.raises(CllightError, match="quotation marks on lines 2 and 3"):
        listed(["path,label,notes", 'cat/0.png,cat,"like', 'cat/1.png,but darker"'])


@pytest.mark.parametrize("seed", range(10))
def test_real_quoted_cells(seed):
    random = np.random.default_rng(seed)
    pieces = ["\n", "\r\n", ",", '"', "word", " see cat/1.png too"]
    with open("written.csv", "w", newline="") as file:
        rows = [("".join(random.choice(pieces, 6)), *pair, "".join(random.choice(pieces, 6))) for pair in PAIRS]
        csv.writer(file).writerows([("title", "path", "label", "notes"), *rows])
    assert listed([Path("written.csv").read_text()]) == PAIRS


@pytest.mark.parametrize("first", [["cat/0,cat"], ["cat/0.pgn,lion"], ["oops,cat"], ["cat/7,cat", "cat/8,lion"]])
def test_a_mistyped_first_row_is_no_heading(first):
    assert listed([*first, *map(",".join, PAIRS)]) == [*(tuple(row.split(",")) for row in first), *PAIRS]


@pytest.mark.parametrize("first", ["cat/0.png cat", "cat/0.png"])
def test_a_first_row_with_one_cell_is_no_title(first):
    Path("list.csv").write_text("\n".join([first, *map(",".join, PAIRS[1:])]))
    assert "line 1: it needs a path and a label" in list_images(Path("list.csv")).problems[0]


@pytest.mark.parametrize("heading", ["0,1", "Bild,Tierart", "Survey 2024"])
def test_unfamiliar_headings_are_still_headings(heading):
    assert listed([heading, *map(",".join, PAIRS)]) == PAIRS


def test_messages_name_the_cause():
    with pytest.raises(CllightError, match=r"with its extension.*--path-column"):
        listed(["id,label", "cat/0,cat", "dog/0,dog"])
    Path("notes.txt").write_text("words")
    for path, cause in (
        ("cat/0", "needs its extension"),
        ("list.csv", "a listing, not an"),
        ("notes.txt", "t: it is not"),
    ):
        with pytest.raises(CllightError, match=cause):
            read_image(path)


def test_photos_given_as_run_are_left_as_they_were():
    before = set(write_classes("pets", ["cat", "dog"], 2).iterdir())
    with pytest.raises(CllightError, match="is not empty"):
        cllight.learn("pets", "pets", *SMALL_BACKBONE, *QUIET)
    assert set(Path("pets").iterdir()) == before


def test_undoing_the_only_task_can_be_taken_back(caplog):
    options = write_classes("pets", ["cat", "dog"], 3), *SMALL_BACKBONE, *QUIET
    cllight.learn("run", *options)
    before = files_in("run")
    assert cllight.undo("run") == "pets" and "run now holds no learner" in caplog.text
    assert files_in("run/undo/removed-learner") == before and len(files_in("run")) == len(before)
    cllight.learn("run", *options, "-c", "configs/methods/class_means.yaml")
    assert files_in("run/undo/removed-learner") == before
