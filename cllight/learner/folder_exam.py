"""Ask a learner about a folder of labelled images, leaving out those that it has learnt."""

import logging
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllight.data.copies import Candidate, find_copies
from cllight.data.examples import pick
from cllight.data.images import Framing, in_parallel, read_picture
from cllight.data.intake import COPIES, HOW_TO_SKIP, REPEATS, Marks, identify, left_out, list_images
from cllight.data.listing import Columns, Entry, is_clutter, printable, some_of, split_named
from cllight.data.photo_cache import PhotoCache
from cllight.data.screens import Key
from cllight.data.signatures import signature_of
from cllight.errors import CllightError, require
from cllight.learner.scorecard import Answers, Scorecard, scorecard
from cllight.networks.pretrained import Pretrained
from cllight.text import counted

BATCH = 64


class Photo(NamedTuple):
    entry: Entry
    pixels: np.ndarray
    key: Key
    candidate: Candidate
    marks: Marks


@dataclass(frozen=True)
class Examinee:
    """A learner of any kind."""

    run: Path
    classes: Collection[str]  # all that it knows
    choices: Sequence[str]  # those that it may answer
    side: int
    framing: Framing | None
    # From uint8 images, N×3×H×W on the CPU, to each one's place in ``choices`` and whether it was learnt.
    ask: Callable[[Tensor, Sequence[Photo]], tuple[list[int], list[bool]]]
    within_task: bool = False
    knows_copies: bool = False  # whether ``ask`` reads the photos' signatures


def features_of(backbone: Pretrained, images: Tensor, photos: Sequence[Photo]) -> Tensor:
    """Through the feature cache, on the images' device."""
    keys = [photo.marks.cache_key for photo in photos]
    found = PhotoCache(backbone).features(keys, lambda wanted: pick(images, torch.tensor(wanted, device=images.device)))
    return found.to(images.device)


class Answer(NamedTuple):
    label: str
    predicted: int
    learnt: bool
    candidate: Candidate


class FolderExam:
    def __init__(self, learner: Examinee, source: Path) -> None:
        self.learner, self.source = learner, source
        self.unknown_classes: list[str] = []
        self.already_learnt = 0
        self.problems: list[str] = []
        self.notes: list[str] = []

    def score(self, columns: Columns | None, skip_problems: bool) -> Scorecard:
        card = scorecard(self.learner.choices, self._answers(columns, skip_problems))
        return replace(card, unknown_classes=self.unknown_classes, already_learnt=self.already_learnt)

    def _answers(self, columns: Columns | None, skip_problems: bool) -> Answers:
        place = {name: place for place, name in enumerate(self.learner.choices)}
        answers = []
        photos = self._photos(self._entries(columns))
        while chunk := list(islice(photos, BATCH)):
            images = torch.from_numpy(np.stack([photo.pixels for photo in chunk])).movedim(-1, 1)
            for photo, answer, learnt in zip(chunk, *self.learner.ask(images, chunk), strict=True):
                answers.append(Answer(photo.entry.label, answer, learnt, photo.candidate))
        answers = self._new_and_distinct(answers)
        labels, predicted = [place[answer.label] for answer in answers], [answer.predicted for answer in answers]
        listed = printable("; ".join(self.problems[:5]))
        require(skip_problems or not listed, f"mend these, or {HOW_TO_SKIP}: {listed}")
        self.notes += [f"skipped {problem}" for problem in self.problems]
        if self.already_learnt:
            self.notes.insert(0, f"left out {counted(self.already_learnt, 'image')} that this learner has learnt")
        require(labels, printable("; ".join([f"{self.source} holds no image to test on", *self.notes[:3]])))
        for note in self.notes:
            logging.getLogger("cllight").warning(printable(note))
        return Answers(torch.tensor(labels), torch.tensor(predicted))

    def _new_and_distinct(self, answers: list[Answer]) -> list[Answer]:
        """Of an image's copies the largest is scored, or none if one of them was learnt."""
        answers = sorted(answers, key=lambda answer: (not answer.learnt, -math.prod(answer.candidate.sketch.size)))
        originals = find_copies([answer.candidate for answer in answers])
        distinct, copies = [], 0
        for place, answer in enumerate(answers):
            original = answers[originals.get(place, place)]
            if original.learnt:
                self.already_learnt += 1
            elif original is answer:
                distinct.append(answer)
            elif original.label == answer.label:
                copies += 1
            else:
                self.problems.append(
                    f"{answer.candidate.path}: a copy of it is labelled {original.label} in {original.candidate.path}"
                )
        if copies:
            self.notes.append(left_out(copies, *COPIES))
        return distinct

    def _listed(self) -> Path:
        """A folder that holds only ``test/`` or ``val/`` could not be learnt, but is a test set."""
        inside = [path for path in self.source.glob("*") if path.is_dir() and not is_clutter(path.name)]
        splits = {split_named(path.name): path for path in inside if path.name not in self.learner.classes}
        only_tests = inside and len(splits) == len(inside) and splits.keys() <= {"test", "val"}
        return splits.get("test") or splits["val"] if only_tests else self.source

    def _entries(self, columns: Columns | None) -> list[Entry]:
        found = list_images(self._listed(), columns, self.learner.run, set(self.learner.classes), to_learn=False)
        self.problems += found.problems
        splits = {entry.split for entry in found.entries}
        split = next((split for split in ("test", "val") if split in splits), "train")
        entries = [entry for entry in found.entries if entry.split == split]
        self.unknown_classes = sorted({entry.label for entry in entries} - set(self.learner.choices))
        if self.unknown_classes:
            owner = "this task" if self.learner.within_task else "this learner"
            self.notes.append(f"left out the classes that {owner} lacks: {some_of(self.unknown_classes, 20)}")
        if len(splits) > 1:
            self.notes.append(f"only the {split} split of {self.source} is scored")
        self.notes += found.notes
        unknown = set(self.unknown_classes)
        return [entry for entry in entries if entry.label not in unknown]

    def _photos(self, entries: list[Entry]) -> Iterator[Photo]:
        """Each image once, under the first label that it has."""
        first: dict[Key, Entry] = {}
        repeats = 0
        for photo in in_parallel(self._read, entries, 2 * BATCH):
            if isinstance(photo, CllightError):
                self.problems.append(str(photo))
            elif (other := first.setdefault(photo.key, photo.entry)) is photo.entry:
                yield photo
            elif other.label == photo.entry.label:
                repeats += 1
            else:
                self.problems.append(f"{photo.entry.path}: the same image is labelled {other.label} in {other.path}")
        if repeats:
            self.notes.append(left_out(repeats, *REPEATS))

    def _read(self, entry: Entry) -> Photo:
        picture = read_picture(entry.path, self.learner.side, self.learner.framing, self.learner.knows_copies)
        key, cache_key = identify(picture)
        candidate = Candidate(entry.path, picture.sketch, key.square)
        return Photo(entry, picture.square, key, candidate, Marks(cache_key, signature_of(picture, entry.path)))
