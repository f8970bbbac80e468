"""Score a saved run on its own test sets, or a learner on a folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from cllight.data import Examples
from cllight.data.folder_stream import FolderStream
from cllight.data.listing import Columns
from cllight.engine.records import scored_row
from cllight.engine.summary import incremental_metrics, sizes_of_tests
from cllight.errors import require
from cllight.learner.assessment import assess
from cllight.learner.folder_exam import Examinee, FolderExam, Photo, features_of
from cllight.learner.learner_fit import LearnerFit
from cllight.learner.opening import Saved
from cllight.learner.photos.folder import PhotoFolder
from cllight.learner.photos.reports import score_folder, score_held_photos
from cllight.learner.scorecard import NOTHING_HELD, Answers, Scorecard, Tally, held_scorecard, scorecard
from cllight.methods.answers import outputs_of, scores
from cllight.methods.loading import benchmark_stream
from cllight.model.evaluation import Score, evaluate
from cllight.runs.devices import choose_accelerator
from cllight.runs.process import library_call
from cllight.serving.database import keeps_features

SAME_INPUT = 1e-4  # of its length, since another machine rounds a backbone's features differently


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
    unused = task is not None or skip_problems or (columns or Columns()) != Columns()
    require(folder is not None or not unused, "--task, --skip-problems and the column options need a FOLDER")
    if keeps_features(Path(run)):
        require(data_root is None, "--data.root is for a benchmark run")
        if folder is None:
            return score_held_photos(PhotoFolder(Path(run)))
        return score_folder(PhotoFolder(Path(run)), Path(folder), task, skip_problems, columns)
    saved = Saved.at(Path(run))
    if not saved.is_learner:
        require(folder is None, f"{run} is a benchmark run, which is scored on its own test sets; leave out FOLDER")
        return _of_benchmark(saved, data_root)
    require(data_root is None, "--data.root is for a benchmark run")
    fit = saved.learner()
    if folder is None:
        return _of_learner(fit)
    return FolderExam(_as_examinee(fit, fit.task_index(task)), Path(folder)).score(columns, skip_problems)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would run it wherever it is imported


def _of_benchmark(saved: Saved, data_root: str | Path | None) -> Scorecard:
    stream = benchmark_stream(saved.checkpoint, torch.device(choose_accelerator("auto")), data_root)
    method = saved.benchmark_method(stream)
    answers: list[Answers] = []

    def ask(task: int, examples: Examples) -> Score:
        with method.inference(task):
            score = evaluate(method.model, examples, method.checked_test_logits)
        answers.append(Answers(examples.labels.cpu(), score.answers.cpu()))
        return score

    row = scored_row(stream, len(method.history) - 1, ask)
    tasks = [
        Tally(task.name, len(task.test), score) for task, score in zip(stream.tasks, row["accuracy"], strict=False)
    ]
    metrics = incremental_metrics([*method.history[:-1], row], sizes_of_tests(stream))
    del metrics["pooled_acc_by_task"]
    return replace(scorecard(stream.classes, Answers.joined(answers)), tasks=tasks, **metrics)


def _of_learner(fit: LearnerFit) -> Scorecard:
    stream = fit.datamodule
    require(any(stream.examples_by_task()), NOTHING_HELD)
    answers = assess(fit.restored, stream)[1]
    by_task = {task.name: own for task, own in zip(stream.tasks, answers, strict=True) if task.outputs}
    return held_scorecard(stream.classes, Answers.joined(answers), by_task)


def _as_examinee(fit: LearnerFit, task: int | None) -> Examinee:
    method, stream = fit.restored, fit.datamodule
    seen = set(stream.keys.tolist())

    def ask(images: Tensor, photos: Sequence[Photo]) -> tuple[list[int], list[bool]]:
        images = images.to(fit.device)
        inputs = features_of(fit.frozen.pretrained, images, photos) if fit.frozen else images
        learnt = [
            # Either hash will do, since version 0.2.0 stored the square's.
            not seen.isdisjoint(photo.key) and not _is_held_out(stream, x, photo.entry.label)
            for photo, x in zip(photos, inputs, strict=True)
        ]
        return scores(method, inputs, task).argmax(1).tolist(), learnt

    choices = [stream.classes[output] for output in outputs_of(method, task)]
    return Examinee(fit.learner.path, stream.classes, choices, stream.side, fit.framing, ask, task is not None)


def _is_held_out(stream: FolderStream, x: Tensor, label: str) -> bool:
    """A learner's hashes do not say which images it learnt, but it keeps the inputs of those that it did not."""
    for task in stream.tasks:
        for output in (output for output in task.outputs if stream.classes[output] == label):
            held = task.test.subset(task.test.labels == output)[:].x.float()
            if ((held - x).flatten(1).norm(dim=1) <= SAME_INPUT * x.float().norm()).any():
                return True
    return False
