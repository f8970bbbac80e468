"""Ask a learner about images."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from cllight.data.images import in_parallel, read_square
from cllight.data.listing import Found
from cllight.errors import CllightError, require
from cllight.learner.learner_fit import LearnerFit, open_learner
from cllight.methods.answers import inputs_of, outputs_of, scores
from cllight.runs.process import library_call

BATCH = 16


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    confidence: float | None  # 0 to 1; None where the learner cannot give an honest one


@library_call()
def predictions(run: str | Path, *paths: str | Path, task: str | None = None) -> Iterator[Prediction | CllightError]:
    """One answer for each image among ``paths`` and under them, or the reason why there is none."""
    found = Found()
    files: list[str] = []
    for path in map(str, paths):
        require(os.path.exists(path), f"there is no file or folder {path}")
        files += found.images_under(path) if os.path.isdir(path) else [path]
    require(files, f"no image under {', '.join(map(str, paths))}")
    fit = open_learner(run)
    index = fit.task_index(task)
    _ = fit.restored  # which may refuse, and must do so before the first answer
    return _answer(fit, index, fit.confidence_scale(index), files, found.problems)


def _answer(
    fit: LearnerFit, task: int | None, scale: float | None, files: list[str], problems: list[str]
) -> Iterator[Prediction | CllightError]:
    yield from map(CllightError, problems)
    method = fit.restored
    names = [fit.datamodule.classes[output] for output in outputs_of(method, task)]
    read = partial(read_square, side=fit.datamodule.side, quick=False, framing=fit.framing)
    decoded = zip(files, in_parallel(read, files, 4 * BATCH), strict=True)
    while chunk := list(islice(decoded, BATCH)):
        yield from (result for _, result in chunk if isinstance(result, CllightError))
        if good := [(path, result) for path, result in chunk if not isinstance(result, CllightError)]:
            images = torch.from_numpy(np.stack([pixels for _, pixels in good])).to(fit.device).movedim(-1, 1)
            logits = scores(method, inputs_of(method, images), task)
            confidences = (scale * logits).softmax(1).amax(1).tolist() if scale else [None] * len(good)
            for (path, _), output, confidence in zip(good, logits.argmax(1).tolist(), confidences, strict=True):
                yield Prediction(path, names[output], confidence)


@library_call()
def predict(run: str | Path, *paths: str | Path, task: str | None = None) -> list[Prediction]:
    """Classify image files and the images under folders. With ``task``, only among that task's classes."""
    answers = []
    for answer in predictions(run, *paths, task=task):
        if isinstance(answer, CllightError):
            raise answer
        answers.append(answer)
    return answers
