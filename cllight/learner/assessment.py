"""How accurate a learner is, which classes that leaves out, and how sure it may be."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from cllight.data.folder_stream import SMALLEST_CLASS_TO_SPLIT, FolderStream
from cllight.data.sample import SAMPLE, choose_evenly
from cllight.learner.calibration import calibrated_scale, familiarity
from cllight.learner.exams import exams
from cllight.learner.scorecard import Answers
from cllight.methods import Method

# One-photo classes put the confidence about 4 points too high where they are a tenth of all, and 12 at a quarter.
MOST_UNSCORED_SHARE = 0.1
NAMES_IN_NOTE = 10


@dataclass(frozen=True)
class Confidence:
    """For a choice among all classes, or among one task's."""

    scale: float | None  # the factor on the logits; None where no honest confidence exists
    examples: int = 0  # how many it rests on
    why_none: str = ""
    familiarity: list[float] = field(default_factory=list)  # percentiles 0 to 100 of the greatest logit, before scaling


@dataclass(frozen=True)
class Assessment:
    accuracy: list[float | None]  # of each task
    left_out: list[list[str]]  # the classes that each task's accuracy says nothing of
    unscored: list[str]  # the classes that no task's does
    confidence: Confidence | None  # among all classes; None where each task has its own head
    task_confidence: list[Confidence]
    notes: list[str]

    def state(self) -> dict[str, Any]:
        return asdict(self)

    def renamed(self, old: str, new: str, stream: FolderStream) -> "Assessment":
        def changed(names: list[str]) -> list[str]:
            return [new if name == old else name for name in names]

        left_out, unscored = [*map(changed, self.left_out)], changed(self.unscored)
        return replace(self, left_out=left_out, unscored=unscored, notes=_notes(unscored, self.confidence, stream))

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Assessment":
        overall = state["confidence"] and Confidence(**state["confidence"])
        by_task = [Confidence(**fields) for fields in state["task_confidence"]]
        return replace(Assessment(**state), confidence=overall, task_confidence=by_task)


def why_no_confidence(classes: int, unscored: int) -> str:
    """Empty if there is an honest one."""
    if classes <= 1:
        return "there is only one class to choose"
    return f"{unscored} of the {classes} classes cannot be scored" if unscored > MOST_UNSCORED_SHARE * classes else ""


class _Evidence:
    """Gathers the logits that one confidence is calibrated on, as they stream past."""

    def __init__(self, outputs: Sequence[int], labels: Tensor, keys: Tensor, per_class: int) -> None:
        self.outputs, self.labels = torch.tensor(outputs, dtype=torch.long), labels
        self.wanted = choose_evenly(labels, keys, per_class, SAMPLE)
        self.logits: list[Tensor] = []
        self.seen = 0

    def add(self, logits: Tensor) -> None:
        self.logits.append(logits[self.wanted[self.seen : self.seen + len(logits)]][:, self.outputs])
        self.seen += len(logits)

    def confidence(self) -> Confidence:
        classes = len(self.outputs)
        if why_none := why_no_confidence(classes, classes - len(self.labels.unique())):
            return Confidence(None, why_none=why_none)
        labels = torch.searchsorted(self.outputs, self.labels[self.wanted])
        logits = torch.cat(self.logits)
        return Confidence(calibrated_scale(logits, labels), len(labels), familiarity=familiarity(logits, labels))


def assess(method: Method, stream: FolderStream) -> tuple[Assessment, list[Answers]]:
    """In one pass over the examples that the learner holds."""
    papers, per_class = exams(method, stream, learnt=len(stream.tasks)), stream.sample_size
    labels, keys = torch.cat([exam.labels for exam in papers]), torch.cat([exam.keys for exam in papers])
    one_head = not method.model.heads.separate or len(papers) == 1
    overall = _Evidence(range(len(stream.classes)), labels, keys, per_class) if one_head else None
    answers, task_confidence = [], []
    for task, exam in zip(stream.tasks, papers, strict=True):
        own, predicted = _Evidence(task.outputs, exam.labels, exam.keys, per_class), []
        for logits in exam.logits():
            predicted.append(logits.argmax(1))
            own.add(logits)
            if overall:
                overall.add(logits)
        answers.append(exam.answers(predicted))
        task_confidence.append(own.confidence())

    def missing(outputs: Sequence[int], asked: Tensor) -> list[str]:
        return [stream.classes[output] for output in sorted(set(outputs) - set(asked.tolist()))]

    left_out = [missing(task.outputs, exam.labels) for task, exam in zip(stream.tasks, papers, strict=True)]
    unscored = missing(range(len(stream.classes)), labels)
    confidence = overall.confidence() if overall else None
    accuracy, notes = [task_answers.accuracy() for task_answers in answers], _notes(unscored, confidence, stream)
    return Assessment(accuracy, left_out, unscored, confidence, task_confidence, notes), answers


def _notes(unscored: list[str], confidence: Confidence | None, stream: FolderStream) -> list[str]:
    why_none = confidence.why_none if confidence else ""
    return scoring_notes(unscored, len(stream.classes), why_none, stream.leaves_one_out, stream.held_out)


def stored_assessment(stream: FolderStream, restored: Callable[[], Method]) -> Assessment:
    """What an earlier version did not store is measured now. What it did may rest on examples that it never kept."""
    if stream.assessment is None:
        stream.assessment = assess(restored(), stream)[0].state()
    elif "familiarity" not in stream.assessment["task_confidence"][0]:
        fresh = assess(restored(), stream)[0].state()
        for stored, measured in zip(_confidences(stream.assessment), _confidences(fresh), strict=True):
            stored["familiarity"] = measured["familiarity"]
    return Assessment.from_state(stream.assessment)


def _confidences(state: dict[str, Any]) -> list[dict[str, Any]]:
    return [fields for fields in (state["confidence"], *state["task_confidence"]) if fields]


def scoring_notes(unscored: list[str], classes: int, why_none: str, closed_form: bool, held_out: int) -> list[str]:
    """Whoever chose to keep no photo is told only what that costs, and not how to mend it."""
    notes = [_unscored_note(unscored, classes, closed_form)] if unscored and held_out else []
    if why_none:
        chosen = "; with --data.held_out 0 it keeps no photo to score them on" if classes > 1 and not held_out else ""
        notes.append(f"this learner gives no confidence, because {why_none}{chosen}")
    return notes


def _unscored_note(names: list[str], classes: int, closed_form: bool) -> str:
    listed = ", ".join(names[:NAMES_IN_NOTE]) + (", ..." if len(names) > NAMES_IN_NOTE else "")
    needs = "two images" if closed_form else f"{SMALLEST_CLASS_TO_SPLIT} images in one folder"
    which = "the only class" if classes == 1 else f"{len(names)} of the {classes} classes"
    return (
        f"{which} cannot be scored, and no accuracy includes {'it' if len(names) == 1 else 'them'}: {listed}. "
        f"A class needs {needs} or a test image, taught with --data.held_out above 0"
    )
