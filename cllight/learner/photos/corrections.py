"""``rename`` and ``forget`` for a learner that keeps features. Each returns the lines to tell the user."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from cllight.data.listing import printable, some_of
from cllight.data.names import near_names, require_known, require_renamable
from cllight.data.photo_cache import forget_other_photos, forget_photos
from cllight.errors import require
from cllight.learner.photos.folder import PhotoFolder
from cllight.learner.photos.holdings import Holdings
from cllight.learner.photos.matching import PathMatcher
from cllight.learner.photos.roles import Photos, copies_in_other_classes, with_their_copies
from cllight.learner.photos.state import Record, State
from cllight.learner.photos.store import discard_partial, new_store, open_store
from cllight.learner.photos.teaching import warnings_about
from cllight.text import counted


def _labels(photos: Photos) -> list[str]:
    """Also those of classes that have only test photos left."""
    return list(dict.fromkeys(photo.label for photo in photos.values()))


def rename(folder: PhotoFolder, old: str, new: str, merge: bool) -> list[str]:
    with folder.locked():
        with folder.changing() as store:
            before = store.state()
            labels = _labels(before.holdings.photos)
            require_renamable(old, new, labels, merge)
            summary = f"{old} merged into {new}" if new in labels else f"{old} to {new}"
            after = State(before.holdings.renamed(old, new), before.record.noting("rename", summary), before.network)
            if new in labels:
                after = after.graded()
            folder.withdraw_reports()
            store.advance(before, after)
        folder.report(after)
    done = f"merged {old} into {new}" if new in labels else f"renamed {old} to {new}"
    return [done, *near_names(after.holdings.classes)]


def forget(folder: PhotoFolder, paths: Sequence[str], classes: Sequence[str], tasks: Sequence[str]) -> list[str]:
    """The store is written afresh without them. Whatever else could hold them goes first, and can be made again."""
    with folder.locked():
        discard_partial(folder.path)
        with ExitStack() as reading:
            before = reading.enter_context(open_store(folder.path)).state()
            forget_other_photos(bytes.fromhex(photo.cache_key) for photo in before.holdings.photos.values())
            matcher = PathMatcher(folder, before) if paths else None
            keys = _chosen(before, matcher.matching(paths) if matcher else set(), classes, tasks)
            holdings = before.holdings.without(keys)
            _require_something_left(holdings)
            lines = _account(before.holdings, holdings, keys)
            cached = [bytes.fromhex(before.holdings.photos[key].cache_key) for key in keys]
            forget_photos(cached + (matcher.cache_keys if matcher else []))
            lines += matcher.notes if matcher else []
            if folder.removed.parent.exists():
                shutil.rmtree(folder.removed.parent)
                lines.append(f"deleted the earlier learner that was set aside in {folder.removed}")
            if not holdings.photos:
                reading.close()
                folder.remove()
                return [*lines, f"nothing is left, so {folder.path} now holds no learner"]
            after = State(holdings, _scrubbed(before.record, holdings, len(keys)), before.network).graded()
            with new_store(folder.path) as new:
                new.write(after, None)
                reading.close()  # an open file cannot be replaced on Windows
                folder.withdraw_reports()
        folder.report(after)
    return [*lines, *_names_that_remain(before, after), *warnings_about(after)]


def _chosen(state: State, named: set[int], classes: Sequence[str], tasks: Sequence[str]) -> set[int]:
    photos = state.holdings.photos
    for name in classes:
        require_known(name, _labels(photos), "class")
    for name in tasks:
        require_known(name, state.record.tasks, "task")
    keys = with_their_copies(photos, named, state.holdings.shelf)
    keys |= {key for key, photo in photos.items() if photo.label in classes or photo.task in tasks}
    in_sums = {key: photo.label for key, photo in photos.items() if not photo.kept and photo.role == "train"}
    parted = sorted({in_sums[key] for key in in_sums.keys() & keys} & {in_sums[key] for key in in_sums.keys() - keys})
    require(
        not parted,
        f"photos of {some_of(parted)} were taught with --data.held_out 0, so one sum holds them all and none can be "
        "taken out alone; forget the whole class with --class. Nothing was forgotten",
    )
    return keys


def _require_something_left(holdings: Holdings) -> None:
    require(
        holdings.classes or not holdings.photos,
        "only test photos would be left, which make no learner; forget their classes too. Nothing was forgotten",
    )


def _account(before: Holdings, after: Holdings, keys: set[int]) -> list[str]:
    counts = Counter(before.photos[key].label for key in keys)
    listed = some_of([f"{name} ({count})" for name, count in counts.most_common()], 20)
    lines = [f"forgot {counted(len(keys), 'photo')}: {listed}"]
    if gone := [name for name in before.classes if name not in after.outputs]:
        lines.append(f"this learner no longer knows {some_of(gone, 20)}")
    for photo in copies_in_other_classes({key: before.photos[key] for key in keys}, after.photos, before.shelf):
        lines.append(
            printable(f"{photo.path} seems to be a copy of one, but stays, since it is labelled {photo.label}")
        )
    if after.unkept and any(not before.photos[key].kept for key in keys):
        lines.append(
            "some were taught with --data.held_out 0: their class means are gone, but how they varied around those "
            "means remains in one sum with the other such classes"
        )
    return lines


def _scrubbed(record: Record, holdings: Holdings, count: int) -> Record:
    """Without the notes, earlier names and earlier scores, any of which may tell of what is forgotten."""
    left = {photo.task for photo in holdings.photos.values()}
    tasks = [task for task in record.tasks if task in left]
    changes = [
        change._replace(summary="a class") if change.command == "rename" else change
        for change in record.changes
        if change.task is None or change.task in left
    ]
    matrix: list[list[float | None]] = [[None] * (row + 1) for row in range(len(tasks))]
    scrubbed = replace(record, tasks=tasks, changes=changes, matrix=matrix, notes=[])
    return scrubbed.noting("forget", counted(count, "photo"))


def _names_that_remain(before: State, after: State) -> list[str]:
    """A forgotten class may have lent its name to a task, or to the folder of a photo that belongs to another class."""
    gone = set(_labels(before.holdings.photos)) - set(_labels(after.holdings.photos))
    lines = [
        f"the task {task} keeps its name, since it has other photos" for task in after.record.tasks if task in gone
    ]
    paths = [photo.path for photo in after.holdings.photos.values() if not gone.isdisjoint(photo.path.split(os.sep))]
    if paths:
        lines.append(printable(f"{len(paths)} other photos have a forgotten name in their paths, such as {paths[0]}"))
    return lines
