"""GTSRB's traffic signs, as its three archives unpack: the test labels are in a CSV file, not in folders."""

import csv
import random
import re
from pathlib import Path

from cllight.data.folders import Listing, list_splits
from cllight.errors import CllightError, require

TRAINING, TEST, LABELS = "Final_Training/Images", "Final_Test/Images", "GT-final_test.csv"
SIGNS_PER_CLASS = {"train": 60, "validation": 30, "test": 30}


def list_gtsrb(folder: Path) -> tuple[Listing, Listing]:
    """Training and test files by class. A copy that was rearranged into class folders is read as any other set."""
    top = folder / "GTSRB" if (folder / "GTSRB").is_dir() else folder
    if not (top / TRAINING).is_dir():
        return list_splits(folder)
    train: Listing = {}
    for path in sorted((top / TRAINING).glob("[0-9]*/[0-9]*.ppm")):
        train.setdefault(path.parent.name, []).append(str(path))
    require(train, f"{top / TRAINING} holds no class folder of .ppm images")
    places = [place / LABELS for place in (top / TEST, (top / TEST).parent, top, folder, folder.parent)]
    labels = next(filter(Path.is_file, places), None)
    if labels is None:
        raise CllightError(f"GTSRB's test labels are missing: unpack GTSRB_Final_Test_GT.zip, with {LABELS}, in {top}")
    test: Listing = {}
    try:
        for row in csv.DictReader(labels.read_text(encoding="utf-8-sig").splitlines(), delimiter=";"):
            test.setdefault(f"{int(row['ClassId']):05}", []).append(str(top / TEST / row["Filename"]))
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise CllightError(f"{labels} must have the columns Filename and ClassId, divided by semicolons") from error
    require(test and test.keys() <= train.keys(), f"{labels} must list images of the classes in {top / TRAINING}")
    return train, test


def list_signs(folder: Path) -> dict[str, Listing]:
    """Signs, a fixed subset, by split. A track is 30 frames of one sign, so validation has whole ones: every fourth."""
    frames, test = list_gtsrb(folder)
    whole = {
        "train": {name: [path for path in paths if _track(path) % 4 != 3] for name, paths in frames.items()},
        "validation": {name: [path for path in paths if _track(path) % 4 == 3] for name, paths in frames.items()},
        "test": test,
    }
    return {
        split: {name: _shuffled(whole[split][name], seed=name)[:count] for name in sorted(whole[split])}
        for split, count in SIGNS_PER_CLASS.items()
    }


def _track(path: str) -> int:
    numbers = re.fullmatch(r"(\d+)_\d+", Path(path).stem)
    if numbers is None:
        raise CllightError(f"Signs needs GTSRB's own file names, TRACK_FRAME.ppm, to keep tracks apart; not {path}")
    return int(numbers[1])


def _shuffled(paths: list[str], seed: str) -> list[str]:
    paths = sorted(paths)
    random.Random(seed).shuffle(paths)
    return paths
