"""Ask a learner about a folder of labelled images, leaving out those that it has learnt."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cllight.data.copies import Candidate, find_copies
from cllight.data.images import in_parallel, read_picture
from cllight.data.intake import HOW_TO_SKIP, identify, list_images
from cllight.data.listing import Columns, Entry, is_clutter, printable, some_of, split_named
from cllight.errors import CllightError, require
from cllight.learner.exams import Answers
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.predict import BATCH
from cllight.learner.scores import tell
from cllight.methods.answers import inputs_of, outputs_of, scores

SAME_INPUT = 1e-4  # of its length, since another machine rounds a backbone's features differently


class Photo(NamedTuple):
    entry: Entry
    pixels: np.ndarray
    key: int
    seen: bool  # the learner has either learnt it or held it out
    candidate: Candidate


class Answer(NamedTuple):
    label: str
    predicted: int
    learnt: bool
    candidate: Candidate


class FolderExam:
    def __init__(self, fit: LearnerFit, task: int | None, source: Path) -> None:
        self.fit, self.task, self.source, self.stream = fit, task, source, fit.datamodule
        self.classes = [self.stream.classes[output] for output in outputs_of(fit.restored, task)]
        self.seen = set(self.stream.keys.tolist())
        self.unknown_classes: list[str] = []
        self.already_learnt = 0
        self.problems: list[str] = []
        self.notes: list[str] = []

    def answers(self, columns: Columns | None, skip_problems: bool) -> Answers:
        method, place = self.fit.restored, {name: place for place, name in enumerate(self.classes)}
        answers = []
        photos = self._photos(self._entries(columns))
        while chunk := list(islice(photos, BATCH)):
            images = torch.from_numpy(np.stack([photo.pixels for photo in chunk])).to(self.fit.device).movedim(-1, 1)
            inputs = inputs_of(method, images)
            for photo, x, answer in zip(
                chunk, inputs, scores(method, inputs, self.task).argmax(1).tolist(), strict=True
            ):
                learnt = photo.seen and not self._is_held_out(x, photo.entry.label)
                answers.append(Answer(photo.entry.label, answer, learnt, photo.candidate))
        answers = self._new_and_distinct(answers)
        labels, predicted = [place[answer.label] for answer in answers], [answer.predicted for answer in answers]
        listed = printable("; ".join(self.problems[:5]))
        require(skip_problems or not listed, f"mend these, or {HOW_TO_SKIP}: {listed}")
        self.notes += [f"skipped {problem}" for problem in self.problems]
        if self.already_learnt:
            self.notes.insert(0, f"left out {self.already_learnt} images that this learner has learnt")
        require(labels, printable("; ".join([f"{self.source} holds no image to test on", *self.notes[:3]])))
        tell(self.fit.trainer, *map(printable, self.notes))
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
            self.notes.append(f"left out {copies} re-encoded or resized copies of other images")
        return distinct

    def _listed(self) -> Path:
        """A folder that holds only ``test/`` or ``val/`` could not be learnt, but is a test set."""
        inside = [path for path in self.source.glob("*") if path.is_dir() and not is_clutter(path.name)]
        splits = {split_named(path.name): path for path in inside if path.name not in self.stream.classes}
        only_tests = inside and len(splits) == len(inside) and splits.keys() <= {"test", "val"}
        return splits.get("test") or splits["val"] if only_tests else self.source

    def _entries(self, columns: Columns | None) -> list[Entry]:
        found = list_images(self._listed(), columns, self.fit.learner.path, set(self.stream.classes), to_learn=False)
        self.problems += found.problems
        splits = {entry.split for entry in found.entries}
        split = next((split for split in ("test", "val") if split in splits), "train")
        entries = [entry for entry in found.entries if entry.split == split]
        self.unknown_classes = sorted({entry.label for entry in entries} - set(self.classes))
        if self.unknown_classes:
            owner = "this learner" if self.task is None else "this task"
            self.notes.append(f"left out the classes that {owner} lacks: {some_of(self.unknown_classes, 20)}")
        if len(splits) > 1:
            self.notes.append(f"only the {split} split of {self.source} is scored")
        self.notes += found.notes
        unknown = set(self.unknown_classes)
        return [entry for entry in entries if entry.label not in unknown]

    def _photos(self, entries: list[Entry]) -> Iterator[Photo]:
        """Each image once, under the first label that it has."""
        first: dict[int, Entry] = {}
        repeats = 0
        for photo in in_parallel(self._read, entries, 4 * BATCH):
            if isinstance(photo, CllightError):
                self.problems.append(str(photo))
            elif (other := first.setdefault(photo.key, photo.entry)) is photo.entry:
                yield photo
            elif other.label == photo.entry.label:
                repeats += 1
            else:
                self.problems.append(f"{photo.entry.path}: the same image is labelled {other.label} in {other.path}")
        if repeats:
            self.notes.append(f"left out {repeats} repeats of other images")

    def _read(self, entry: Entry) -> Photo:
        picture = read_picture(entry.path, self.stream.side, self.fit.framing)
        key, _ = identify(picture)
        seen = not self.seen.isdisjoint(key)  # version 0.2.0 stored the square's hash
        return Photo(entry, picture.square, key.whole, seen, Candidate(entry.path, picture.sketch, key.square))

    def _is_held_out(self, x: Tensor, label: str) -> bool:
        """A learner's hashes do not say which images it learnt, but it keeps the inputs of those that it did not."""
        for task in self.stream.tasks:
            for output in (output for output in task.outputs if self.stream.classes[output] == label):
                held = task.test.subset(task.test.labels == output)[:].x.float()
                if ((held - x).flatten(1).norm(dim=1) <= SAME_INPUT * x.float().norm()).any():
                    return True
        return False
