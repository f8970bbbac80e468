"""``rename`` and ``forget`` for a learner whose state is a checkpoint. Each returns the lines to tell the user."""

import os
from collections.abc import Iterator, Sequence

import torch

from cllight.data.folder_stream import event
from cllight.data.images import in_parallel, read_picture
from cllight.data.intake import Key, identify
from cllight.data.listing import Found, printable, some_of
from cllight.data.names import near_names, require_known, require_renamable
from cllight.data.photo_cache import SHORT_KEY, forget_other_photos, forget_photos
from cllight.errors import require
from cllight.files import cache_folder
from cllight.learner import rehearsals
from cllight.learner.kinds import has_adapter, solves_its_head
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.mentions import erase_from_records, rename_in_records
from cllight.learner.reclassing import reclassed, sums_are_exact, unkept_counts, with_descriptions
from cllight.learner.removal import Removal, StreamState, removal_of
from cllight.learner.store import Checkpoint, LearnerFolder, events_of, summary_of
from cllight.memory import ClassMap
from cllight.methods.closed_form.base import ClosedForm
from cllight.methods.loading import STREAM_KEY
from cllight.methods.same_answers import answers_to_noise, require_same_answers
from cllight.text import counted

NEW_LEARNER = "The default learner can do this, since it keeps each photo's features"
IN_THE_WEIGHTS = (
    "no copy is kept, but the weights, and what the method derived from them, still hold what was learnt; "
    "only a new learner is free of that"
)
IN_THE_ADAPTER = (
    "no copy is kept, but the adapter was trained on {them} and cannot unlearn that, nor can what the method "
    "derived from {them}; only a new learner is free of that"
)
BESIDE_THE_ADAPTER = (
    "no copy is kept, and the adapter took no step on {them}, but what the method derived from {them}, such as "
    "a share of a sum, remains; only a new learner is free of that"
)
RELABEL_REFUSAL = (
    "this learner cannot unlearn a label in the call that teaches the new one. Go back to before the wrong one with "
    "cllight undo, or else take its whole class out with cllight forget --class. Then learn the photos under their "
    f"right labels. {NEW_LEARNER}"
)


def rename(learner: LearnerFolder, old: str, new: str, merge: bool) -> list[str]:
    with learner.locked():
        fit = _opened(learner)
        stream = fit.datamodule
        require_renamable(old, new, list(dict.fromkeys(stream.classes)), merge)
        names = [new if name == old else name for name in stream.classes]
        # With a head for each task, classes of different tasks share only their name.
        head_of = {output: task.index * (stream.scenario == "task") for task in stream.tasks for output in task.outputs}
        sources: dict[tuple[int, str], list[int]] = {}
        for output, name in enumerate(names):
            sources.setdefault((head_of[output], name), []).append(output)
        lines: list[str] = []
        if len(sources) == len(names):
            checkpoint = _renamed(fit, old, new, names)
        else:
            classes = ClassMap(list(sources.values()), len(names))
            checkpoint, lines = _merged(fit, old, new, classes, [name for _, name in sources])
        rename_in_records(checkpoint, old, new)
        events_of(checkpoint).append(event("rename", old=old, new=new, merge=merge))
        learner.rewrite(with_descriptions(checkpoint, fit))
    return [f"merged {old} into {new}" if merge else f"renamed {old} to {new}", *lines, *near_names(names)]


def _opened(learner: LearnerFolder) -> LearnerFit:
    saved = learner.load()
    learner.mend_reports(saved)
    return LearnerFit(learner, saved, (), learner.workshop)


def _renamed(fit: LearnerFit, old: str, new: str, names: list[str]) -> Checkpoint:
    """No number changes, so scores that cannot be measured again are kept."""
    assert fit.saved
    assessment = fit.assessment().renamed(old, new, fit.datamodule).state()
    checkpoint = fit.saved | {STREAM_KEY: fit.saved[STREAM_KEY] | {"classes": names, "assessment": assessment}}
    if fit.code.digests:
        before, after = answers_to_noise(fit.restored), LearnerFit(fit.learner, checkpoint, (), fit.workshop).restored
        require_same_answers(after, before, f"your method's answers depend on the name {old}, so it cannot change")
    return checkpoint


def _merged(fit: LearnerFit, old: str, new: str, classes: ClassMap, names: list[str]) -> tuple[Checkpoint, list[str]]:
    assert fit.saved
    require(
        solves_its_head(fit.model),
        f"this learner's head was trained to tell {old} from {new}, and no one row answers as those two do. Instead, "
        f"run cllight forget --class with {old}, and learn its photos again as {new}. {NEW_LEARNER}",
    )
    checkpoint, notes = reclassed(fit, removal_of(fit.saved[STREAM_KEY]), classes, names)
    if checkpoint[STREAM_KEY]["sums_are_approximate"]:
        notes = ["the class means are exact, but the photos that were not kept are reweighted approximately", *notes]
    if has_adapter(fit.model):
        notes = ["the head now has them as one class; the adapter stays as it was trained", *notes]
    return checkpoint, notes


def forget(learner: LearnerFolder, paths: Sequence[str], classes: Sequence[str], tasks: Sequence[str]) -> list[str]:
    with learner.locked():
        fit = _opened(learner)
        assert fit.saved
        stream = fit.saved[STREAM_KEY]
        forget_other_photos(map(_cache_key, stream["cached"]["keys"].tolist()))
        numbers = {task.name: task.index for task in fit.datamodule.tasks if task.outputs}
        for name in classes:
            require_known(name, list(dict.fromkeys(stream["classes"])), "class")
        for name in tasks:
            require_known(name, list(numbers), "task")
        photos, lines = _identified(fit, paths)
        hashes = [part for key in photos for part in key]  # version 0.2.0 stored the square's
        removal = removal_of(stream, classes, [numbers[name] for name in tasks], hashes)
        in_cache, spared = removal.cached, None
        if _is_just_the_last_task(fit, removal):
            spared = learner.kept_states()[len(stream["events"])]
            checkpoint, remains = learner.load(spared), ["the learner is exactly as it was before that task"]
            in_cache = in_cache | (stream["cached"]["tasks"] == len(stream["tasks"]) - 1)
        else:
            checkpoint, remains = _without(fit, removal)
        gone = [name for name in dict.fromkeys(stream["classes"]) if name not in checkpoint[STREAM_KEY]["classes"]]
        count = len(stream["keys"]) - len(checkpoint[STREAM_KEY]["keys"])
        lines += [f"this learner no longer knows {some_of(gone, 20)}"] * bool(gone)
        lines += [*erase_from_records(checkpoint, gone), *remains]
        events_of(checkpoint).append(event("forget", images=count))
        checkpoint = with_descriptions(checkpoint, fit)
        for state in (learner.checkpoint, *learner.kept_states().values()):
            rehearsals.discard_all_of(state, insist=True)
        squares = {*stream["cached"]["keys"][in_cache].tolist(), *(key.square for key in photos)}
        forget_photos(map(_cache_key, squares))
        if fit.frozen and not _cache_rows_are_known(stream, removal, len(photos)):
            lines.append(
                "an earlier version learnt some of them, so their features cannot be found in the feature cache; "
                f"it is safe to delete {cache_folder() / 'features'}"
            )
        if learner.removed.exists():
            lines.append(f"deleted the earlier learner that was set aside in {learner.removed}")
        learner.rewrite_for_good(checkpoint, spared)
    return [f"forgot {summary_of(events_of(checkpoint)[-1])}", *lines]


def _cache_key(square: int) -> bytes:
    return square.to_bytes(SHORT_KEY, signed=True)


def _identified(fit: LearnerFit, paths: Sequence[str]) -> tuple[list[Key], list[str]]:
    """The photos under ``paths`` that the learner has seen, by their pixels, and a line about any others."""
    stream, others = fit.datamodule, 0
    photos: list[Key] = []
    seen = {*stream.keys.tolist(), *stream.cached["keys"].tolist()}

    def key_of(file: str) -> Key:
        return identify(read_picture(file, stream.side, fit.framing))[0]

    for path in paths:
        require(
            os.path.exists(path),
            printable(f"there is no file or folder {path}, and this learner knows photos only by their pixels"),
        )
        files = list(Found().images_under(path)) if os.path.isdir(path) else [path]
        keys = in_parallel(key_of, files, 64)
        known = [key for key in keys if isinstance(key, Key) and not seen.isdisjoint(key)]
        require(known, printable(f"this learner has seen no photo at {path}; nothing was forgotten"))
        photos, others = photos + known, others + len(files) - len(known)
    return photos, [f"passed over {counted(others, 'file')} that this learner has not seen"] * bool(others)


def _is_just_the_last_task(fit: LearnerFit, removal: Removal) -> bool:
    """And whether the state before that task is still there to go back to."""
    stream = fit.datamodule
    can_go_back = stream.events[-1]["command"] == "learn" and len(stream.events) in fit.learner.kept_states()
    return can_go_back and torch.equal(removal.images, stream.key_tasks == len(stream.tasks) - 1)


def _without(fit: LearnerFit, removal: Removal) -> tuple[Checkpoint, list[str]]:
    names = fit.datamodule.classes
    staying = sorted(set(range(len(names))) - set(removal.outputs))
    require(
        staying,
        f"no class would be left. To be rid of this learner, delete {fit.learner.path}, and the features and "
        f"rehearsals in {cache_folder()}",
    )
    remains = list(_what_remains(fit, removal))
    classes = ClassMap([[output] for output in staying], len(names))
    checkpoint, notes = reclassed(fit, removal, classes, [names[output] for output in staying])
    return checkpoint, [*remains, *notes]


def _what_remains(fit: LearnerFit, removal: Removal) -> Iterator[str]:
    """Refuses what would leave a photo's whole effect on the answers."""
    assert fit.saved
    method, stream = fit.restored, fit.saved[STREAM_KEY]
    parted = some_of([stream["classes"][output] for output in removal.parted])
    advice = f"Forget the whole class with --class, and learn its other photos again. {NEW_LEARNER}"
    trained = any(method.history[task]["steps"] for task in stream["key_tasks"][removal.images].unique().tolist())
    them, they_were = ("it", "it was") if removal.images.sum() == 1 else ("them", "they were")
    if not removal.outputs and not removal.parted:
        yield f"{they_were} only scored on, and never learnt"
    elif not isinstance(method, ClosedForm):
        require(not parted, f"the weights cannot unlearn some photos of {parted} and keep the others. {advice}")
        with_adapter = IN_THE_ADAPTER if trained else BESIDE_THE_ADAPTER
        yield with_adapter.format(them=them) if has_adapter(method) else IN_THE_WEIGHTS
    else:
        exact, unkept = sums_are_exact(method, stream), unkept_counts(method, stream)
        require(
            not parted or (exact and not unkept[removal.parted].any()),
            f"this learner did not keep every photo, so its sums cannot lose just some of {parted}. {advice}",
        )
        left = int((unkept if exact else method.counts.cpu())[removal.outputs].sum())
        if left and not method.keeps_classes_apart:
            yield (
                f"their class means are gone, but how {left} of them varied around those means remains, in one sum "
                "with the other classes"
            )
        else:
            yield f"{they_were} taken out of the sums exactly"
        if trained:
            yield IN_THE_ADAPTER.format(them=them)


def _cache_rows_are_known(stream: StreamState, removal: Removal, by_pixels: int) -> bool:
    """A task of format 3 listed none of its rows. Those of the photos that were read again are known all the same."""
    unlisted = removal.images & ~torch.isin(stream["key_tasks"], stream["cached"]["tasks"])
    return int(unlisted.sum()) <= by_pixels
