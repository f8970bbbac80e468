"""What a learner's checkpoint has learnt, as ONNX graphs that answer without its classes.

As a program, this writes those of the learner in its argument to standard output, for ``cllight.load``.
"""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cllight.data.own_output import CHECKPOINT_FILE
from cllight.errors import CllightError, require
from cllight.learner.assessment import Confidence, stored_assessment
from cllight.learner.deployed import Deployed, deployed
from cllight.learner.guarded import bundled_method, installed_method, is_bundled
from cllight.learner.store import Checkpoint, LearnerFolder
from cllight.methods import Method
from cllight.methods.answers import frozen_backbone, inputs_of, outputs_of, scores
from cllight.methods.loading import holds_adapter
from cllight.networks import Backbone
from cllight.runs.process import library_call
from cllight.serving import graphs, onnx_format
from cllight.serving.conversion import THROUGH_TORCH, NoGraphError, converted_backbone, crop_of, graph_of, pictures_for
from cllight.serving.loading import kept_graph
from cllight.serving.model import Choices
from cllight.serving.stored import Choice, Network


class _Logits(nn.Module):
    def __init__(self, model: Deployed) -> None:
        super().__init__()
        model.backbone = None  # it has a graph of its own
        model.to_float32()
        self.model, self.subject = model, model.subject

    def forward(self, inputs: Tensor) -> Tensor:
        return onnx_format.with_portable_distances(self.model.logits)(inputs)


def choices_of(method: Any) -> Choices:
    stream = method.stream
    assessment = stored_assessment(stream, lambda: method)

    def choice(task: int | None, confidence: Confidence) -> Choice:
        return Choice(outputs_of(method, task), **asdict(confidence))

    confidences = zip(stream.tasks, assessment.task_confidence, strict=True)
    tasks = {task.name: choice(task.index, confidence) for task, confidence in confidences if task.outputs}
    return Choices(stream.classes, choice(None, assessment.confidence) if assessment.confidence else None, tasks)


def task_indices(method: Method) -> dict[str | None, int | None]:
    return {None: None, **{task.name: task.index for task in method.stream.tasks}}


def learner_bundle(run: Path, restore: Callable[[Checkpoint], Method]) -> graphs.Bundle:
    """``restore`` makes the method on the CPU, anew at each call, since a graph uses one up."""
    source, checkpoint = graphs.checkpoint_source(run), LearnerFolder(run).load()
    require(source == graphs.checkpoint_source(run), f"another process has just changed {run}; try again")
    method: Any = restore(checkpoint)
    side, pretrained = method.stream.side, method.body.pretrained if isinstance(method.body, Backbone) else None
    choices = choices_of(method)
    description = {"choices": asdict(choices), "side": side, "crop": crop_of(pretrained), "backbone": None}
    if frozen := frozen_backbone(method):
        converted_backbone(frozen, side)
        description["backbone"] = asdict(_network(method.body, side))
    examples = inputs_of(method, pictures_for(pretrained, side))
    indices = task_indices(method)
    apart = [name for name in choices.task_names if not _among_all(method, examples, indices[name])]
    if not choices.overall and apart:
        apart = choices.task_names
    converted = {}
    for task in [None, *apart] if choices.overall or not apart else apart:
        model = deployed(method or restore(checkpoint), indices[task], scale=None, every_head=task is None)
        converted[graphs.name_for(task)], method = graph_of(_Logits(model), examples), None
    return graphs.Bundle(source, description, converted)


@library_call()
def keep_adapted_ready(run: Path) -> graphs.Bundle | None:
    """A learner with an adapter keeps its graph, or the reason why it has none, to start as a frozen one does."""
    if (kept := kept_graph(run)) or not os.access(run, os.W_OK) or not (run / CHECKPOINT_FILE).exists():
        return kept
    if not holds_adapter(LearnerFolder(run).load()):
        return None
    try:
        bundle = learner_bundle(run, partial(installed_method, run=run, device=torch.device("cpu")))
    except NoGraphError as error:
        logging.getLogger("cllight").warning(f"{error}, {THROUGH_TORCH}")
        bundle = graphs.Bundle(graphs.checkpoint_source(run), {"failure": str(error)}, {})
    except CllightError:  # predict says why, when it meets the same
        return None
    with suppress(CllightError, OSError):
        graphs.keep_learner_graph(run, bundle)
    return bundle


def _network(backbone: Backbone, side: int) -> Network:
    arguments = {name: getattr(backbone, name) for name in ("name", "image_size", "options", "readout")}
    return Network(arguments, backbone.get_extra_state(), side)


def _among_all(method: Method, examples: Tensor, task: int | None) -> bool:
    """Whether a task's scores are just some of those for all classes. A user's rule may look at the task."""
    separate = method.model.heads.separate
    if separate and (method.has_own_test_rule or type(method).handlers is not Method.handlers):
        return False
    if method.has_own_test_rule and not is_bundled(type(method)):
        return False
    with torch.no_grad(), method.inference(0, "stored"):
        of_all = method(examples) if separate else scores(method, examples, None)
    return torch.equal(scores(method, examples, task), of_all[:, outputs_of(method, task)])


@library_call()
def _write_bundle(run: Path) -> None:
    with open(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # a library may print
        output.write(learner_bundle(run, lambda checkpoint: bundled_method(checkpoint, run)).packed())


if __name__ == "__main__":
    try:
        _write_bundle(Path(sys.argv[1]))
    except CllightError as error:
        sys.exit(" ".join(str(error).split()))
