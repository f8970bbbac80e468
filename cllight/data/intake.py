"""Read a user's images once: check them, recognise repeats, and turn them into the network's inputs."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from cllight.data.disk_rows import DiskRows
from cllight.data.feature_cache import CHUNK, FeatureCache, image_key
from cllight.data.images import in_parallel, read_square
from cllight.data.listing import Columns, Entry, list_images, printable
from cllight.distributed import world_size
from cllight.errors import CllightError, require

PROBLEMS_IN_MESSAGE = 5
log = logging.getLogger("cllight")


def short_key(key: bytes) -> int:
    return int.from_bytes(key[:8], signed=True)


@dataclass
class Intake:
    """The new images, in an order that depends only on their pixels."""

    inputs: DiskRows
    keys: list[int]
    entries: list[Entry]
    notes: list[str]


class _Screen:
    """Decides which images to use."""

    def __init__(self, learnt: Mapping[int, str], problems: list[str]) -> None:
        self.learnt, self.problems = learnt, problems
        self.seen: dict[int, Entry] = {}
        self.contested: set[int] = set()
        self.repeats: list[str] = []
        self.known = 0

    def admits(self, entry: Entry, key: int) -> bool:
        if key in self.learnt:
            self.known += self.learnt[key] == entry.label
            if self.learnt[key] != entry.label:
                self.problems.append(f"{entry.path}: the same image was learnt before as {self.learnt[key]}")
            return False
        first = self.seen.setdefault(key, entry)
        if first is entry:
            return True
        if first.label != entry.label:
            self.contested.add(key)
            self.problems.append(
                f"{first.path} and {entry.path}: the same image is labelled {first.label} and {entry.label}"
            )
        elif first.split != entry.split:
            self.seen[key] = min(first, entry, key=lambda each: each.split != "train")
            self.problems.append(f"{first.path} and {entry.path}: the same image is in {first.split} and {entry.split}")
        else:
            self.repeats.append(entry.path)
        return False


def take_in(
    source: Path,
    side: int,
    cache: FeatureCache | None,
    device: torch.device,
    learnt: Mapping[int, str],
    skip_problems: bool,
    *,
    columns: Columns | None = None,
    run: Path | None = None,
) -> Intake:
    """With a ``cache`` the inputs are its backbone's features. ``learnt`` holds the label of each image seen before."""
    found = list_images(source, columns, run)
    found.drop_untrained_classes()
    screen, inputs = _Screen(learnt, found.problems), DiskRows()
    places: dict[int, int] = {}

    def decode(entry: Entry) -> tuple[bytes, np.ndarray]:
        pixels = read_square(entry.path, side)
        return image_key(pixels), pixels

    def admitted() -> Iterator[tuple[bytes, np.ndarray]]:
        entries = tqdm(found.entries, f"reading {source.name}", unit="image", leave=False, disable=None)
        for entry, result in zip(entries, in_parallel(decode, found.entries, CHUNK), strict=True):
            if isinstance(result, CllightError):
                screen.problems.append(str(result))
            # Once the folder is sure to be refused, only look for its other problems.
            elif screen.admits(entry, short_key(result[0])) and (skip_problems or not screen.problems):
                yield result

    images = admitted()
    while chunk := list(islice(images, CHUNK * world_size())):  # the cache hands each rank a part
        keys, pixels = [key for key, _ in chunk], np.stack([each for _, each in chunk])
        places.update({short_key(key): place for place, key in enumerate(keys, len(places))})
        inputs.append(cache.features(keys, partial(_rows_on, device, pixels)).numpy() if cache else pixels)
    if screen.problems and not skip_problems:
        _refuse(source, screen.problems)
    notes = [f"skipped {problem}" for problem in screen.problems]
    for paths, what in ((found.other_files, "files that are not images"), (screen.repeats, "repeats of other images")):
        notes += [f"left out {len(paths)} {what}, such as {paths[0]}"] if paths else []
    notes += [f"left out {screen.known} images that this learner has already seen"] if screen.known else []
    notes = [printable(note) for note in notes]
    order = sorted(places.keys() - screen.contested)
    inputs.places = np.array([places[key] for key in order], np.int64)
    require(order or screen.known, f"{source} holds no usable image; {'; '.join(notes[:3])}")
    return Intake(inputs, order, [screen.seen[key] for key in order], notes)


def _rows_on(device: torch.device, pixels: np.ndarray, rows: list[int]) -> torch.Tensor:
    return torch.from_numpy(pixels[rows]).to(device).movedim(-1, 1)


def _refuse(source: Path, problems: list[str]) -> None:
    for problem in problems[PROBLEMS_IN_MESSAGE:]:
        log.error(problem)
    more = len(problems) - PROBLEMS_IN_MESSAGE
    listed = "; ".join(problems[:PROBLEMS_IN_MESSAGE]) + (f"; and the {more} above" if more > 0 else "")
    raise CllightError(
        f"nothing was learnt from {source}. Mend these, or pass --skip-problems to leave them out: {listed}"
    )
