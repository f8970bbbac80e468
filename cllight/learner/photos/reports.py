"""``info`` and ``test`` for a learner that keeps features. Both score every photo, and change nothing."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from cllight.data.listing import Columns, printable
from cllight.data.signatures import have_copies, unpacked
from cllight.errors import require
from cllight.learner.folder_exam import Examinee, FolderExam, Photo, features_of
from cllight.learner.knowledge import Event, Info, KnownClass, KnownTask, Suspect, most_confused
from cllight.learner.photos.folder import PhotoFolder
from cllight.learner.photos.roles import keys_by_class
from cllight.learner.photos.shelf import Shelf
from cllight.learner.photos.state import State
from cllight.learner.photos.store import open_store
from cllight.learner.scorecard import NOTHING_HELD, Answers, Scorecard, held_scorecard
from cllight.runs.devices import choose_accelerator
from cllight.serving.model import Choices
from cllight.serving.stored import Stored
from cllight.serving.torch_backbone import restored_backbone

MOST_SUSPECTS = 100
KEEPS_FEATURES = "the features and the path of each photo, and never its pixels"


class _Marked:
    """The answer for every photo on the roll that can have one."""

    def __init__(self, state: State) -> None:
        self.state, self.roll = state, state.scorer.roll
        self.predicted = self.roll.labels.clone()
        self.margins = torch.zeros(len(self.predicted), dtype=torch.float64)
        for places, answers in state.scorer.answers((self.roll.can_leave_out | ~self.roll.trained).nonzero()[:, 0]):
            best, self.predicted[places] = answers.scores.max(1)
            self.margins[places] = best - answers.scores.gather(1, self.roll.labels[places, None])[:, 0]
        self.overall = self._among(self.roll.scored())
        self.by_task = [self._among(places) for places in self.roll.scored_by_task()]

    def _among(self, places: Tensor) -> Answers:
        return Answers(self.roll.labels[places], self.predicted[places])

    def suspects(self) -> list[Suspect]:
        """Those whose own label falls furthest short of the best."""
        holdings, scale = self.state.holdings, self.state.grades.overall.scale
        worst = self.margins.argsort(descending=True, stable=True)[:MOST_SUSPECTS]
        worst = worst[self.margins[worst] > 0]
        confidences: dict[int, float] = {}
        for places, answers in self.state.scorer.answers(worst) if scale else ():
            confidences.update(zip(places.tolist(), (answers.scores * scale).softmax(1).amax(1).tolist(), strict=True))
        suspects = []
        for place in worst.tolist():
            photo, suggested = holdings.photos[int(self.roll.keys[place])], holdings.classes[self.predicted[place]]
            suspects.append(Suspect(printable(photo.path), photo.label, suggested, confidences.get(place)))
        return suspects


def describe(folder: PhotoFolder) -> Info:
    with open_store(folder.path) as store:
        state = store.state()
        marked, changes = _Marked(state), state.record.changes
        suspects = marked.suspects()
        undoable = [store.can_undo(number) for number in range(2, len(changes) + 1)]
    photos, classes, recalls = state.holdings.photos.values(), state.holdings.classes, marked.overall.recalls()
    counts = Counter((photo.label, photo.role) for photo in photos)
    task_counts = Counter(photo.task for photo in photos if photo.role == "train")
    tasks = zip(state.record.tasks, state.grades.choices, marked.by_task, strict=True)
    first_undoable = changes[0].command == "learn" and all(undoable)
    return Info(
        "whitened_means",
        state.network.arguments["name"],
        _keeps(state),
        marked.overall.accuracy(),
        [
            KnownClass(name, counts[name, "train"], recalls.get(output), counts[name, "test"])
            for output, name in enumerate(classes)
        ],
        [
            KnownTask(name, [classes[output] for output in choice.outputs], task_counts[name], answers.accuracy())
            for name, choice, answers in tasks
        ],
        [Event(*change[:3], can_undo) for change, can_undo in zip(changes, [first_undoable, *undoable], strict=True)],
        most_confused(classes, marked.overall),
        suspects,
    )


def _keeps(state: State) -> str:
    unkept = sum(not photo.kept for photo in state.holdings.photos.values())
    if unkept == len(state.holdings.photos):
        return "sums over the photos' features, and hashes by which to know a photo again"
    return KEEPS_FEATURES + (f"; but of {unkept} photos, only sums and hashes" if unkept else "")


def score_held_photos(folder: PhotoFolder) -> Scorecard:
    with open_store(folder.path) as store:
        state = store.state()
        marked = _Marked(state)
    require(len(marked.roll.keys), NOTHING_HELD)
    by_task = dict(zip(state.record.tasks, marked.by_task, strict=True))
    return held_scorecard(state.holdings.classes, marked.overall, by_task)


def score_folder(
    folder: PhotoFolder, source: Path, task: str | int | None, skip_problems: bool, columns: Columns | None
) -> Scorecard:
    with open_store(folder.path) as store:
        stored, held = Stored.of(store.database), store.photos()
        trained = keys_by_class(held, (key for key, photo in held.items() if photo.role == "train"))
        signatures = {label: Shelf(store.database).signatures(keys) for label, keys in trained.items()}
    choices = Choices.of_stored(stored)
    choice = choices.of(choices.find(task))
    pretrained = restored_backbone(folder.path, stored.network)
    device = torch.device(choose_accelerator("auto"))

    def was_learnt(photo: Photo) -> bool:
        same = held.get(photo.key.whole)
        if same and (same.role == "train" or same.split == "train"):
            return True
        own = signatures.get(same.label if same else photo.entry.label)
        return own is not None and bool(have_copies(unpacked([photo.marks.signature]), own)[0])

    def ask(images: Tensor, photos: Sequence[Photo]) -> tuple[list[int], list[bool]]:
        scores = stored.head.answers(features_of(pretrained, images.to(device), photos).cpu().numpy()).scores
        return scores[:, choice.outputs].argmax(1).tolist(), [*map(was_learnt, photos)]

    names = [stored.classes[output] for output in choice.outputs]
    side, framing = stored.network.side, pretrained.framing
    learner = Examinee(folder.path, stored.classes, names, side, framing, ask, task is not None, knows_copies=True)
    return FolderExam(learner, source).score(columns, skip_problems)
