"""``learn``, ``forecast`` and ``undo`` for a learner that keeps features."""

import torch
import yaml

from cllight.data.photo_cache import forget_photos
from cllight.data.sample import SAMPLE
from cllight.distributed import on_first_rank
from cllight.errors import require
from cllight.learner.assessment import scoring_notes
from cllight.learner.costs import NOTHING_TO_FORECAST, Forecast, compare
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.lessons import Lesson, Request, ShowClasses, TaskScore
from cllight.learner.photos.folder import PhotoFolder
from cllight.learner.photos.scoring import BATCH
from cllight.learner.photos.state import State
from cllight.learner.photos.store import UNDO_STEPS, new_store, open_store
from cllight.learner.photos.update import Reading, Update, fit_for
from cllight.learner.scorecard import Answers
from cllight.learner.scores import tell
from cllight.runs.checkpoint import AtomicCheckpointIO
from cllight.serving.conversion import keep_converted
from cllight.serving.stored import head_in


def teach(fit: LearnerFit, request: Request, show_classes: ShowClasses) -> Lesson:
    folder = PhotoFolder(fit.learner.path)
    with fit.holding(folder):
        is_new = not folder.database.exists()
        require(is_new == (fit.saved_config is None), f"another process has just changed {folder.path}; run it again")
        if is_new:
            folder.require_vacant()
        reading = Reading(fit, request)
        fit.trainer.strategy.barrier()  # every rank has read the learner before the first changes it
        return on_first_rank(lambda: (_begin if is_new else _continue)(folder, reading, show_classes))


def _begin(folder: PhotoFolder, reading: Reading, show_classes: ShowClasses) -> Lesson:
    update = reading.applied_to(None)
    require(update.holdings.classes, f"{reading.request.source} holds no usable training image")
    state, lesson = _learnt(update, show_classes)
    pretrained = reading.backbone.pretrained
    AtomicCheckpointIO().save_checkpoint({"weights": pretrained.state_dict()}, folder.backbone)
    keep_converted(pretrained, state.network.side, folder.path)
    with new_store(folder.path) as store:
        store.write(state, None)
    folder.report(state)
    return lesson


def _continue(folder: PhotoFolder, reading: Reading, show_classes: ShowClasses) -> Lesson:
    with folder.changing() as store:
        state = store.state(reading.held)
        update = reading.applied_to(state)
        reading.fit.tell_what_stays_kept(sum(photo.kept for photo in reading.held.values()))
        if update.changes_anything:
            state, lesson = _learnt(update, show_classes)
            folder.withdraw_reports()
            store.advance(update.before, state)
        else:
            nothing = f"{reading.request.source} holds no new training image, so nothing has changed"
            tell(reading.fit.trainer, *update.notes, *warnings_about(state), nothing)
            lesson = _lesson(state, state.grades.accuracy)
    keep_converted(reading.backbone.pretrained, state.network.side, folder.path)
    if not folder.results.exists():
        folder.report(state)
    return lesson


def _learnt(update: Update, show_classes: ShowClasses) -> tuple[State, Lesson]:
    tell(update.fit.trainer, *update.notes)
    if show_classes:
        show_classes(update.class_counts())
    result = update.result()
    tell(update.fit.trainer, *warnings_about(result))
    state = update.to_keep(result)
    # No later forget could find the cached features of photos that leave no trace here.
    if untraced := [photo for key, photo in update.new.items() if key not in state.holdings.photos]:
        forget_photos([bytes.fromhex(photo.cache_key) for photo in untraced])
    return state, _lesson(result, _accuracy_before(update.before, result))


def warnings_about(state: State) -> list[str]:
    classes, grades = state.holdings.classes, state.grades
    unscored = [classes[output] for output in grades.unscored]
    held_out = yaml.safe_load(state.record.config)["data"]["held_out"]
    notes = scoring_notes(unscored, len(classes), grades.overall.why_none, closed_form=True, held_out=held_out)
    if grades.sampled:
        notes.append(f"the tasks are scored on a sample of {SAMPLE:,} photos; cllight info scores them all")
    return notes


def _lesson(state: State, before: list[float | None]) -> Lesson:
    grades, classes = state.grades, state.holdings.classes
    rows = zip(state.record.tasks, before, grades.accuracy, grades.left_out, strict=True)
    scores = [TaskScore(task, old, new, [classes[output] for output in left_out]) for task, old, new, left_out in rows]
    return Lesson(scores, grades.overall.examples if grades.overall.scale else 0)


def _accuracy_before(before: State, after: State) -> list[float | None]:
    if not before.record.grades:
        return [None]
    # A task that kept nothing could be scored only while it was learnt.
    keeping = {photo.task for photo in before.holdings.photos.values() if photo.kept}
    rows = zip(before.record.tasks, before.grades.accuracy, strict=True)
    old = [accuracy if task in keeping else None for task, accuracy in rows]
    if after.record.tasks == before.record.tasks:
        return old
    roll, database = after.scorer.roll, before.holdings.shelf.database
    assert database
    places, head = roll.scored_by_task(SAMPLE)[-1], head_in(database)
    outputs = torch.tensor([after.holdings.outputs.get(name, -1) for name in before.holdings.classes])
    predicted = [head.answers(roll.features(batch).numpy()).scores.argmax(1) for batch in places.split(BATCH)]
    return [*old, Answers(roll.labels[places], outputs[torch.cat([*map(torch.from_numpy, predicted)])]).accuracy()]


def forecast(folder: PhotoFolder, options: list[str], request: Request) -> Forecast:
    reading = Reading(fit_for(folder, options), request)
    with open_store(folder.path) as store:
        before = store.state(reading.held)
        update = reading.applied_to(before)
        require(len(before.scorer.roll.keys), NOTHING_TO_FORECAST)
        after = update.result() if update.changes_anything else before
        now, then = (state.scorer.tally(state.scorer.roll.scored_by_task(SAMPLE)) for state in (before, after))
    notes = [*update.notes, *warnings_about(after)]
    tell(reading.fit.trainer, *notes)
    # New classes follow the old ones, so their outputs agree. A larger copy can take a photo out of its old task.
    now = [first.among(second.labels) for first, second in zip(now, then, strict=False)]
    return compare(after.holdings.classes, len(before.holdings.classes), before.record.tasks, now, then, notes)


def undo(folder: PhotoFolder) -> str:
    """The caller holds the lock. Returns what was taken back."""
    with folder.changing() as store:
        state = store.state()
        changes = state.record.changes
        last = changes[-1]
        require(last.command != "forget", "the last change was a forget, which cannot be undone, nor can any before it")
        if len(changes) > 1:
            used_up = f"{folder.path} can undo only its last {UNDO_STEPS} changes, and those are used up"
            require(store.can_undo(len(changes)), used_up)
            folder.withdraw_reports()
            state = store.step_back(state)
    if len(changes) > 1:
        folder.report(state)
    else:
        folder.set_aside()
    return last.task or f"{last.command} ({last.summary})"
