"""Score a saved run on its own test sets, or a learner on a folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

import torch

from cllight.data import Task
from cllight.data.listing import Columns
from cllight.errors import require
from cllight.learner.assessment import assess
from cllight.learner.exams import Answers
from cllight.learner.folder_exam import FolderExam
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.opening import Saved
from cllight.methods import Method
from cllight.methods.loading import benchmark_stream
from cllight.runs.devices import choose_accelerator
from cllight.runs.process import library_call


@dataclass(frozen=True)
class Tally:
    """Of a class or a task."""

    name: str
    images: int
    accuracy: float | None  # None where it has no image


@dataclass(frozen=True)
class Scorecard:
    """Accuracies are in percent."""

    accuracy: float  # over all images
    balanced_accuracy: float  # the mean over the classes that have any
    classes: list[Tally]
    confusion: list[list[int]]  # a row for each true class and a column for each answer, in the order of ``classes``
    tasks: list[Tally] = field(default_factory=list)  # as in the last row of results.json; empty for a folder
    unknown_classes: list[str] = field(default_factory=list)  # a folder's, which are left out
    already_learnt: int = 0  # how many of a folder's images were left out for that


@library_call()
def test(
    run: str | Path,
    folder: str | Path | None = None,
    *,
    task: str | int | None = None,
    data_root: str | Path | None = None,
    skip_problems: bool = False,
    columns: Columns | None = None,
) -> Scorecard:
    """Score a run, a learner or a checkpoint on its own test sets, or a learner on ``folder``. Nothing is changed."""
    saved = Saved.at(Path(run))
    unused = task is not None or skip_problems or (columns or Columns()) != Columns()
    require(folder is not None or not unused, "--task, --skip-problems and the column options need a FOLDER")
    if not saved.is_learner:
        require(folder is None, f"{run} is a benchmark run, which is scored on its own test sets; leave out FOLDER")
        return _of_benchmark(saved, data_root)
    require(data_root is None, "--data.root is for a benchmark run")
    fit = saved.learner()
    if folder is None:
        return _of_learner(fit)
    exam = FolderExam(fit, fit.task_index(task), Path(folder))
    card = _scorecard(exam.classes, exam.answers(columns, skip_problems))
    return replace(card, unknown_classes=exam.unknown_classes, already_learnt=exam.already_learnt)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would run it wherever it is imported


def _of_benchmark(saved: Saved, data_root: str | Path | None) -> Scorecard:
    stream = benchmark_stream(saved.checkpoint, torch.device(choose_accelerator("auto")), data_root)
    method = saved.benchmark_method(stream)
    learnt = stream.tasks[: len(method.history)]
    answers = [_answers(method, task) for task in learnt]
    tasks = [
        Tally(task.name, len(own.labels), 100 * int((own.labels == own.predicted).sum()) / len(own.labels))
        for task, own in zip(learnt, answers, strict=True)
    ]
    return replace(_scorecard(stream.classes, Answers.joined(answers)), tasks=tasks)


@torch.no_grad()
def _answers(method: Method, task: Task) -> Answers:
    """In the batches and the precision that the run was scored in."""
    model = method.model
    with method.inference(task.index), model.passes(model.current._replace(plain=False)):
        predicted = [method.checked_test_logits(batch).argmax(1) for batch in model.batches(task.test)]
    return Answers(task.test.labels.cpu(), torch.cat(predicted).cpu())


def _of_learner(fit: LearnerFit) -> Scorecard:
    stream = fit.datamodule
    require(any(stream.examples_by_task()), "this learner keeps no image to be scored on: give a FOLDER")
    answers = assess(fit.restored, stream)[1]
    require(any(len(own.labels) for own in answers), "no class of this learner can be scored: give a FOLDER")
    tasks = [Tally(task.name, len(own.labels), own.accuracy()) for task, own in zip(stream.tasks, answers, strict=True)]
    return replace(_scorecard(stream.classes, Answers.joined(answers)), tasks=tasks)


def _scorecard(classes: Sequence[str], answers: Answers) -> Scorecard:
    count, recalls = len(classes), answers.recalls()
    confusion = (answers.labels * count + answers.predicted).bincount(minlength=count**2).view(count, count)
    images = confusion.sum(1).tolist()
    tallies = [Tally(name, images[label], recalls.get(label)) for label, name in enumerate(classes)]
    return Scorecard(100 * int(confusion.trace()) / sum(images), fmean(recalls.values()), tallies, confusion.tolist())
