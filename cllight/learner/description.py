"""``info`` for a learner whose state is a checkpoint."""

from collections import Counter
from typing import Any

import torch

from cllight.data.folder_stream import FolderStream
from cllight.learner.assessment import assess
from cllight.learner.kinds import has_adapter, solves_its_head
from cllight.learner.knowledge import Event, Info, KnownClass, KnownTask, most_confused
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.scorecard import Answers
from cllight.learner.store import LearnerFolder, summary_of
from cllight.networks import Backbone
from cllight.text import counted


def describe(learner: LearnerFolder) -> Info:
    """With a head for each task, the classes of one name are shown as one."""
    fit = LearnerFit(learner, learner.load(), (), learner.workshop)
    method, stream, body = fit.restored, fit.datamodule, fit.model.body
    by_task, names = assess(method, stream)[1], list(dict.fromkeys(stream.classes))
    place = {name: place for place, name in enumerate(names)}
    places, joined = torch.tensor([place[name] for name in stream.classes]), Answers.joined(by_task)
    overall = Answers(places[joined.labels], places[joined.predicted])
    seen = Counter(stream.classes[label] for label in stream.key_labels.tolist())
    held = Counter(stream.classes[label] for task in stream.tasks for label in task.test.labels.tolist())
    recalls, in_task = overall.recalls(), Counter(stream.key_tasks.tolist())
    tasks = {
        task.index: KnownTask(
            task.name,
            [stream.classes[output] for output in task.outputs],
            max(0, in_task[task.index] - len(task.test)),
            answers.accuracy(),
        )
        for task, answers in zip(stream.tasks, by_task, strict=True)
        if task.outputs
    }
    return Info(
        type(method).__name__,
        body.name if isinstance(body, Backbone) else type(body).__name__,
        _keeps(fit, stream),
        overall.accuracy(),
        [KnownClass(name, seen[name] - held[name], recalls.get(place[name]), held[name]) for name in names],
        list(tasks.values()),
        _history(stream.events, tasks, learner),
        most_confused(names, overall),
        suspects=[],
    )


def _keeps(fit: LearnerFit, stream: FolderStream) -> str:
    solves, adapts = solves_its_head(fit.model), has_adapter(fit.model)
    parts = ["a trained adapter"] * adapts
    parts.append("sums over the photos' features" if solves else "its head" if adapts else "trained weights")
    form = "as features" if fit.frozen else "as small images"
    for count, purpose in (
        (sum(stream.examples_by_task()), "be scored on"),
        (fit.model.stored_examples(), "protect old tasks"),
    ):
        if count:
            parts.append(f"{counted(count, 'photo')} {form} to {purpose}")
    return f"{', '.join(parts)}, and a hash of each photo"


def _history(events: list[dict[str, Any]], tasks: dict[int, KnownTask], learner: LearnerFolder) -> list[Event]:
    history, can_undo, kept = [], True, learner.kept_states()
    for step, event in reversed(list(enumerate(events, 1))):
        can_undo = can_undo and event["command"] != "forget" and (step == 1 or step in kept)
        if event["command"] != "learn":
            history.append(Event(event["command"], summary_of(event), event["time"], can_undo))
        elif event["task"] in tasks:
            history.append(Event("learn", tasks[event["task"]].name, event["time"], can_undo))
    return history[::-1]
