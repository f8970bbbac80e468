"""Read a user's images once: check them, recognise repeats, and turn them into the network's inputs."""

import hashlib
import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from cllight.data.class_folders import list_folder
from cllight.data.csv_listing import list_csv
from cllight.data.disk_rows import DiskRows
from cllight.data.feature_cache import CHUNK, FeatureCache, image_key
from cllight.data.images import Framing, Picture, in_parallel, read_picture
from cllight.data.listing import Columns, Entry, Found, printable
from cllight.data.screens import Key, Screen
from cllight.data.signatures import signature_of
from cllight.distributed import world_size
from cllight.errors import CllightError, require
from cllight.text import counted

PROBLEMS_IN_MESSAGE = 5
HOW_TO_SKIP = "pass --skip-problems (in Python, skip_problems=True) to leave them out"
REPEATS = "repeat of another image", "repeats of other images"
COPIES = "re-encoded or resized copy of another image", "re-encoded or resized copies of other images"
log = logging.getLogger("cllight")


def short_key(key: bytes) -> int:
    return int.from_bytes(key[:8], signed=True)


class Marks(NamedTuple):
    cache_key: bytes  # of its features in the cache
    signature: bytes  # by which its copies are known


@dataclass
class Intake:
    """The new images, in an order that depends only on their pixels."""

    inputs: DiskRows
    keys: list[int]
    entries: list[Entry]
    marks: list[Marks]
    again: dict[int, Entry]  # those seen before, where the screen lets them through
    notes: list[str]

    @property
    def squares(self) -> list[int]:
        """How each one's key in the feature cache begins."""
        return [short_key(marks.cache_key) for marks in self.marks]


def identify(picture: Picture) -> tuple[Key, bytes]:
    """Its key, and that of its features in the cache."""
    square = image_key(picture.square)
    return Key(short_key(square), short_key(hashlib.sha256(square + picture.margins).digest())), square


def list_images(
    source: Path,
    columns: Columns | None = None,
    run: Path | None = None,
    known: Collection[str] = (),
    to_learn: bool = True,
) -> Found:
    """The images of a folder or a CSV file. ``run`` is the learner's folder, and ``known`` are its classes."""
    require(source.exists(), f"there is no folder or CSV file {source}")
    columns = columns or Columns()
    if not source.is_dir():
        return list_csv(source, columns, to_learn)
    require(columns == Columns(), f"{source} is a folder, and only a CSV file has columns to name")
    return list_folder(source, run, known)


def take_in(
    source: Path,
    side: int,
    cache: FeatureCache | None,
    device: torch.device,
    screen: Screen,
    skip_problems: bool,
    *,
    columns: Columns | None = None,
    run: Path | None = None,
    framing: Framing | None = None,
) -> Intake:
    """With a ``cache`` the inputs are its backbone's features."""
    found = list_images(source, columns, run, screen.classes)
    found.drop_untrained_classes(screen.classes if screen.keeps_copies else ())
    screen.problems += found.problems
    inputs = DiskRows()
    places: dict[Key, int] = {}
    marks: dict[Key, Marks] = {}
    by_white: dict[int, list[str]] = {}

    def decode(entry: Entry) -> tuple[Key, Marks, Picture]:
        picture = read_picture(entry.path, side, framing, with_glance=screen.keeps_copies)
        key, cache_key = identify(picture)
        return key, Marks(cache_key, signature_of(picture, entry.path)), picture

    def admitted() -> Iterator[tuple[bytes, np.ndarray]]:
        entries = tqdm(found.entries, f"reading {source.name}", unit="image", leave=False, disable=None)
        for entry, result in zip(entries, in_parallel(decode, found.entries, CHUNK), strict=True):
            if isinstance(result, CllightError):
                screen.problems.append(str(result))
                continue
            key, own_marks, picture = result
            # Once the folder is sure to be refused, only look for its other problems.
            if screen.admits(entry, key, picture.sketch) and (skip_problems or not screen.problems):
                places[key], marks[key] = len(places), own_marks
                if picture.white:
                    by_white.setdefault(picture.white, []).append(entry.path)
                yield own_marks.cache_key, picture.square

    images = admitted()
    while chunk := list(islice(images, CHUNK * world_size())):  # the cache hands each rank a part
        keys, pixels = [key for key, _ in chunk], np.stack([image for _, image in chunk])
        inputs.append(cache.features(keys, partial(_rows_on, device, pixels)).numpy() if cache else pixels)
    screen.drop_copies()
    if screen.problems and not skip_problems:
        _refuse(source, screen.problems)
    usable = sorted(screen.seen.keys() - screen.contested)
    order = [key for key in usable if key in places]
    again = {key.whole: screen.seen[key] for key in usable if key not in places}
    inputs.places = np.array([places[key] for key in order], np.int64)
    notes = [
        *_omissions(found, screen),
        *found.notes,
        *_shared_squares(order, screen.seen),
        *_mixed_depths(by_white),
    ]
    notes = [printable(note) for note in notes]
    require(usable or screen.known, f"{source} holds no usable image; {'; '.join(notes[:3])}")
    entries = [screen.seen[key] for key in order]
    return Intake(inputs, [key.whole for key in order], entries, [marks[key] for key in order], again, notes)


def left_out(count: int, one: str, several: str) -> str:
    return f"left out {count} {one if count == 1 else several}"


def _omissions(found: Found, screen: Screen) -> Iterator[str]:
    yield from (f"skipped {problem}" for problem in screen.problems)
    for paths, one, several in (
        (found.other_files, "file that is not an image", "files that are not images"),
        (screen.repeats, *REPEATS),
        (screen.copies, *COPIES),
    ):
        if paths:
            yield f"{left_out(len(paths), one, several)}, such as {paths[0]}"
    if screen.known:
        yield f"left out {counted(screen.known, 'image')} that this learner has already seen"


def _shared_squares(order: list[Key], entries: Mapping[Key, Entry]) -> Iterator[str]:
    pairs = [(entries[one].path, entries[two].path) for one, two in pairwise(order) if one.square == two.square]
    if pairs:
        differ = "1 image differs" if len(pairs) == 1 else f"{len(pairs)} images differ"
        yield (
            f"{differ} from another only outside the centre square, which is all that the network "
            f"sees, such as {' and '.join(pairs[0])}; pad them to squares if their sides matter"
        )


def _mixed_depths(by_white: Mapping[int, list[str]]) -> Iterator[str]:
    if len(by_white) > 1:
        kinds = [f"{white} in {len(paths)} (such as {paths[0]})" for white, paths in sorted(by_white.items())]
        yield (
            f"among the images of more than 8 bits, white was taken to be {', '.join(kinds)}; if they share one scale, "
            "the darker ones were brightened, and converting them all to 8 bits prevents that"
        )


def _rows_on(device: torch.device, pixels: np.ndarray, rows: list[int]) -> torch.Tensor:
    return torch.from_numpy(pixels[rows]).to(device).movedim(-1, 1)


def _refuse(source: Path, problems: list[str]) -> None:
    for problem in problems[PROBLEMS_IN_MESSAGE:]:
        log.error(problem)
    more = len(problems) - PROBLEMS_IN_MESSAGE
    listed = "; ".join(problems[:PROBLEMS_IN_MESSAGE]) + (f"; and the {more} above" if more > 0 else "")
    raise CllightError(f"nothing was learnt from {source}. Mend these, or {HOW_TO_SKIP}: {listed}")
