"""Ask a learner about image files, by the quickest way that it allows. Only the slower ways import torch."""

import ctypes
import os
import sys
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from PIL import Image

from cllight.data.listing import Found
from cllight.errors import CllightError, require
from cllight.host import warnings_and_levels_kept
from cllight.serving.database import keeps_features
from cllight.serving.graphs import Bundle
from cllight.serving.loading import graph_model, kept_graph, stored_model
from cllight.serving.model import Model
from cllight.serving.predictor import Prediction, Predictor, Question, all_or_error, require_options
from cllight.stopping import stoppable

WORTH_A_GPU = 200  # images; for fewer, a CPU is done before torch and CUDA have started


def predictions(
    run: str | Path,
    *paths: str | Path,
    task: str | None = None,
    top: int | None = None,
    unknown: bool = False,
    keep: float | None = None,
    trust: bool = False,
) -> tuple[Question, Iterator[Prediction | CllightError]]:
    """One answer for each image among ``paths`` and under them, or the reason why there is none."""
    require_options(top, unknown, keep)
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # cllight has a limit of its own
    found = Found()
    files: list[str] = []
    for path in map(str, paths):
        require(os.path.exists(path), f"there is no file or folder {path}")
        files += found.images_under(path) if os.path.isdir(path) else [path]
    require(files, f"no image under {', '.join(map(str, paths))}")
    predictor = Predictor(_model(Path(run), trust, on_gpu=len(files) >= WORTH_A_GPU and _has_gpu()))
    question = predictor.question(task, top, unknown, keep)
    return question, chain(map(CllightError, found.problems), predictor.answers(files, question))


def _model(run: Path, trust: bool, on_gpu: bool) -> Model:
    if keeps_features(run):
        return stored_model(run, "cuda" if on_gpu else "cpu")
    bundle = None if on_gpu else kept_graph(run) or _graph_of_adapted(run)
    if bundle and bundle.graphs:
        return graph_model(run, bundle, "cpu")
    from cllight.learner.restored_model import restored_model

    return restored_model(run, trust)


def _graph_of_adapted(run: Path) -> Bundle | None:
    """``learn`` left one, but a correction has deleted it."""
    from cllight.learner.learner_graph import keep_adapted_ready

    return keep_adapted_ready(run)


def _has_gpu() -> bool:
    if "torch" not in sys.modules:
        try:
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:  # with no driver, there is no need to wait for torch
            return False
    import torch

    return torch.cuda.is_available()


def predict(
    run: str | Path,
    *paths: str | Path,
    task: str | None = None,
    top: int | None = None,
    unknown: bool = False,
    keep: float | None = None,
    trust: bool = False,
) -> list[Prediction]:
    """Classify image files and the images under folders. The options are those of ``Predictor.predict``.

    ``trust`` lets a checkpoint's settings import and make anything, code inside ``run`` included.
    """
    with stoppable("run the same command again"), warnings_and_levels_kept():
        return all_or_error(predictions(run, *paths, task=task, top=top, unknown=unknown, keep=keep, trust=trust)[1])
