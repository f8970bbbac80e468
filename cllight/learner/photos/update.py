"""What a folder changes in a learner. Nothing is written here, so ``learn`` and ``forecast`` share all of it."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from cllight import machine
from cllight.data.folder_stream import ClassCount
from cllight.data.intake import COPIES, Intake, left_out, take_in
from cllight.data.listing import printable, require_class_count, some_of
from cllight.data.names import near_names, task_name
from cllight.data.photo_cache import PhotoCache
from cllight.data.screens import EveryPhoto
from cllight.errors import require
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.lessons import Request
from cllight.learner.photos.class_sums import ClassSums
from cllight.learner.photos.folder import PhotoFolder
from cllight.learner.photos.holdings import Holdings
from cllight.learner.photos.roles import (
    SPLIT_PRECEDENCE,
    Photo,
    copies_in_other_classes,
    in_their_originals_tasks,
    with_their_copies,
)
from cllight.learner.photos.shelf import Shelf
from cllight.learner.photos.state import Record, State
from cllight.learner.photos.store import open_store
from cllight.learner.store import LearnerFolder
from cllight.serving.database import keeps_features
from cllight.serving.stored import Network
from cllight.serving.torch_backbone import restored_backbone
from cllight.text import counted


def fit_for(folder: PhotoFolder, options: list[str]) -> LearnerFit:
    """The learner's saved options with ``options`` on top, and its own backbone."""
    with open_store(folder.path) as store:
        config, network = store.record().config, store.network()
    learner = LearnerFolder(folder.path)
    fit = LearnerFit(learner, None, options, learner.workshop, config)
    restored_backbone(folder.path, network, fit.frozen)
    return fit


class Reading:
    """A folder's photos as features. This is the slow part, so no transaction is open meanwhile."""

    def __init__(self, fit: LearnerFit, request: Request) -> None:
        assert fit.frozen
        self.fit, self.request, self.backbone = fit, request, fit.frozen
        self.record, self.held = None, {}
        if keeps_features(fit.learner.path):
            with open_store(fit.learner.path) as store:
                self.record, self.held = store.record(), store.photos()
        self.task = task_name(request.source, request.name, self.record.tasks if self.record else [])
        fit.model.accept(fit.datamodule)
        fit.datamodule.use_features(self.backbone)
        fit.start_ranks()  # they share the backbone's work through its cache
        self.intake = take_in(
            request.source,
            self.backbone.pretrained.resized,
            PhotoCache(self.backbone.pretrained),
            fit.device,
            EveryPhoto({key: photo.label for key, photo in self.held.items()}, request.relabel),
            request.skip_problems,
            columns=request.columns,
            run=fit.learner.path,
            framing=fit.framing,
        )

    def applied_to(self, state: State | None) -> "Update":
        """``state`` is None for a new learner."""
        changed = f"another process has just changed {self.fit.learner.path}; run the command again"
        require((state and state.record) == self.record, changed)
        return Update(state or self._empty_learner(), self)

    def _empty_learner(self) -> State:
        body = self.backbone
        widths = list(body.pretrained.widths)
        arguments = {"name": body.name, "image_size": body.image_size, "options": body.options, "readout": body.readout}
        return State(
            Holdings({}, [], ClassSums.empty(sum(widths)), None, Shelf(None)),
            Record("", None, widths, [], [], [], []),
            Network(arguments, body.get_extra_state(), body.pretrained.resized),
        )


class Update:
    def __init__(self, before: State, reading: Reading) -> None:
        self.before, self.reading, self.fit, intake = before, reading, reading.fit, reading.intake
        self.held = replace(before.holdings, shelf=Shelf(before.holdings.shelf.database, intake))
        self.keeps = self.fit.datamodule.held_out > 0
        self.new = _new_photos(intake, reading.task)
        if not self.keeps and all(photo.split != "train" for photo in self.new.values()):
            self.new = {}  # test photos that are not kept would be new each time
        self.altered = self._altered(intake)
        moves = ((self.held.photos[key].label, photo.label) for key, photo in self.altered.items())
        self.relabelled = Counter(f"{old} to {new}" for old, new in moves if old != new)
        self.new = in_their_originals_tasks(self.new, {**self.held.photos, **self.altered}, self.held.shelf)
        self.changes_anything = bool(self.new or self.altered)
        self.holdings = self.held.holding({**self.held.photos, **self.altered, **self.new})
        require_class_count(len(self.holdings.classes), reading.request.source)
        self.notes = [*intake.notes, *map(printable, self._notes(intake)), *near_names(self.holdings.classes)]

    def _altered(self, intake: Intake) -> dict[int, Photo]:
        """The photos held already that the folder gives another label, a split that takes precedence, or a new home."""
        photos, altered = self.held.photos, {}
        for key, entry in intake.again.items():
            photo = photos[key]
            split = min(photo.split, entry.split, key=SPLIT_PRECEDENCE.index)
            if entry.label != photo.label:
                require(
                    photo.kept,
                    printable(f"{entry.path} was taught with --data.held_out 0, so only sums hold it, ")
                    + "and it cannot be relabelled; undo that call, or forget its class and teach it again",
                )
                altered[key] = photo._replace(label=entry.label, split=split, path=os.path.abspath(entry.path))
            elif photo.kept:
                path = photo.path if os.path.exists(photo.path) else os.path.abspath(entry.path)
                if (split, path) != (photo.split, photo.path):
                    altered[key] = photo._replace(split=split, path=path)
        moves: dict[str, list[int]] = {}
        for key in (key for key in altered if altered[key].label != photos[key].label):
            moves.setdefault(altered[key].label, []).append(key)
        for label, keys in moves.items():
            copies = with_their_copies(photos, keys, self.held.shelf) - intake.again.keys()
            altered |= {key: photos[key]._replace(label=label) for key in copies}
        return altered

    def _notes(self, intake: Intake) -> Iterator[str]:
        photos, earlier = self.holdings.photos, self.held.photos
        copies = [
            photo.path
            for key, photo in photos.items()
            if photo.role == "copy" and (key not in earlier or earlier[key].role != "copy")
        ]
        if copies:
            yield f"{left_out(len(copies), *COPIES)}, such as {copies[0]}"
        if seen := len(intake.again.keys() - self.altered.keys()):
            yield f"left out {counted(seen, 'image')} that this learner has already seen"
        taught = [
            entry.path for key, entry in intake.again.items() if entry.split == "test" and photos[key].role == "train"
        ]
        if taught:
            yield f"not testing on {counted(len(taught), 'test image')} taught before, such as {taught[0]}"
        if self.relabelled:
            yield "relabelled " + some_of([f"{move} ({count})" for move, count in self.relabelled.most_common()], 10)
        if moved := len(self.altered) - self.relabelled.total():
            yield f"noted a new path or split for {counted(moved, 'photo')}"
        others = {key: photos[key] for key in earlier}
        for photo in copies_in_other_classes(self.new, others, self.held.shelf):
            yield (
                f"the folder seems to hold a copy of {photo.path} under another label than {photo.label}; "
                "both are now learnt, so relabel or forget the wrong one"
            )

    def class_counts(self) -> list[ClassCount]:
        had = Counter(photo.label for photo in self.held.photos.values() if photo.role == "train")
        photos = [self.holdings.photos[key] for key in self.new]
        added = Counter((photo.label, photo.role) for photo in photos if photo.role != "copy")
        names = sorted({name for name, _ in added})
        return [ClassCount(name, added[name, "train"], added[name, "test"], had[name]) for name in names]

    def result(self) -> State:
        """Graded, with the new photos' features still at hand."""
        record = self.before.record
        task = next((photo.task for photo in self.new.values() if photo.task == self.reading.task), None)
        record = replace(
            record.noting("learn", self._summary(task), task),
            config=self.fit.dump(),
            device=machine.describe_device(self.fit.device),
            regularisation=self.fit.model.regularisation,  # type: ignore[arg-type]
            tasks=[*record.tasks, task] if task else record.tasks,
            notes=[*record.notes, *self.notes],
        )
        return State(self.holdings, record, self.before.network).graded()

    def _summary(self, task: str | None) -> str:
        copies = sum(photo.task != task for photo in self.new.values())
        counts = (
            (len(self.new) - copies, "added"),
            (copies, "found to be copies"),
            (self.relabelled.total(), "relabelled"),
            (len(self.altered) - self.relabelled.total(), "moved"),
        )
        listed = ", ".join(f"{counted(count, 'photo')} {what}" for count, what in counts if count)
        return f"{task}: {listed}" if task else listed

    def to_keep(self, result: State) -> State:
        if self.keeps or not self.new:
            return result
        return State(result.holdings.letting_go(self.new, self.held), result.record, result.network, result.scorer)


def _new_photos(intake: Intake, task: str) -> dict[int, Photo]:
    return {
        key: Photo(entry.label, task, entry.split, os.path.abspath(entry.path), marks.cache_key.hex())
        for key, entry, marks in zip(intake.keys, intake.entries, intake.marks, strict=True)
    }
