"""Ask a method that has learnt. Every answer comes from its test rule.

``method`` is a ``Method`` throughout, which imports this file.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from cllight.attributes import setting
from cllight.data import Batch, Examples, Stream
from cllight.data.feature_cache import extract
from cllight.data.folder_stream import FolderStream
from cllight.data.images import Framing, to_square
from cllight.data.names import listed_tasks, task_number
from cllight.errors import require
from cllight.networks.backbone import Backbone
from cllight.networks.pretrained import Pretrained
from cllight.precision import without_tf32
from cllight.seeding import reseed

BATCH = 64


def as_when_scored(method: Any) -> AbstractContextManager[None]:
    """Between tasks the cursor has moved on, but a test rule must see the task that was learnt last."""
    between_tasks = method.history and not method.cursor.started
    return setting([method.cursor], task=len(method.history) - 1) if between_tasks else nullcontext()


@torch.no_grad()
def get_ready(method: Any) -> None:
    """After loading. What ``prepare_task`` derives is not saved, and a method's own test rule may read it."""
    model = method.model
    model.find_layers()
    with as_when_scored(method):
        model.current = model.current._replace(task=method.task.index)
        if method.has_own_test_rule and (method.history or method.cursor.started):
            with method.loop.own_state.deriving():
                reseed("prepare", method.cursor.seed, method.cursor.task)
                method.prepare_task()


def require_learnt(method: Any) -> int:
    """How many tasks it has learnt."""
    require(method.history, "no task has been learnt yet")
    return len(method.history)


def test_scores(method: Any, just_loaded: bool) -> dict[str, float]:
    """For ``trainer.test``. A tensor that is cached in Lightning's inference mode would break later training."""
    learnt = require_learnt(method)
    require(learnt <= method.stream.stop, f"the method has learnt {learnt} tasks, so first_tasks cannot be lower")
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(method.device.type, enabled=False),
        without_tf32(),
    ):
        if just_loaded:
            get_ready(method)
        row = [method.evaluate(task.index, task.test).accuracy for task in method.stream.tasks[:learnt]]
    return {f"test/task {number:02}": score for number, score in enumerate(row, 1)} | {"test/acc": fmean(row)}


def find_task(stream: Stream, learnt: int, wanted: str | int | None, owner: str) -> int | None:
    """The index of a task with this name or, failing that, this number from 1. None stands for all classes."""
    tasks = [task for task in stream.tasks[:learnt] if task.outputs]  # the others were forgotten
    names = [task.name for task in tasks]
    if wanted is None:
        needed = stream.scenario == "task" and learnt > 1
        require(not needed, f"this {owner} has a head for each task: give --task, one of {listed_tasks(names)}")
        return None
    return tasks[task_number(names, wanted)].index


def outputs_of(method: Any, task: int | None) -> list[int]:
    """With a head for each task, None will do while there is only the first."""
    if task is None and not method.model.heads.separate:
        heads, stream = method.model.heads, method.stream
        return list(range(len(stream.classes))) if heads.mask_unseen == "never" else stream.seen_outputs(heads.reached)
    return list(method.stream.tasks[task or 0].outputs)


def frozen_backbone(method: Any) -> Pretrained | None:
    return method.body.pretrained if isinstance(method.body, Backbone) and method.body.frozen else None


def framing_of(method: Any) -> Framing:
    """How a learner brings a photo to its size. A benchmark's images have theirs already."""
    if not isinstance(method.stream, FolderStream):
        return lambda images: images
    own = isinstance(method.body, Backbone) and method.body.pretrained.framing
    return own or partial(to_square, side=method.stream.side)


def inputs_of(method: Any, images: Tensor) -> Tensor:
    """What the method was trained on: the images themselves, or a frozen backbone's features."""
    backbone = frozen_backbone(method)
    return extract(backbone, images) if backbone else images


def unlabelled(inputs: Tensor, task: int | None) -> Batch:
    zeros = torch.zeros(inputs.shape[0], dtype=torch.long, device=inputs.device)
    return Batch(inputs, zeros, zeros + (task or 0), inputs)


@torch.no_grad()
@without_tf32()
def scores(method: Any, inputs: Tensor, task: int | None) -> Tensor:
    """For ``outputs_of`` the task, on stored statistics, so that none depends on its neighbours."""
    with method.inference(task or 0, "stored"):
        return method.checked_test_logits(unlabelled(inputs, task))[:, outputs_of(method, task)]


def logits_in_batches(method: Any, task: int, examples: Examples) -> Iterator[Tensor]:
    """The test rule's scores for every output, on the CPU."""
    with torch.no_grad(), method.inference(task):
        for batch in method.model.batches(examples):
            yield method.checked_test_logits(batch).cpu()


def require_plain_images(stream: Stream) -> None:
    require(
        not stream.rearrangement,
        f"this run learnt images whose pixels were {stream.rearrangement}, so it cannot answer for ordinary ones",
    )


def classify(method: Any, images: Tensor, task: int | None) -> list[str]:
    learnt = require_learnt(method)
    stream, shape = method.stream, method.stream.image_shape
    require_plain_images(stream)
    valid = learnt == 1 or not method.model.heads.separate if task is None else task in range(learnt)
    require(valid, f"give a task from 0 to {learnt - 1}")
    is_batch = isinstance(images, Tensor) and images.dtype == torch.uint8 and images.ndim == 4
    require(
        is_batch and (images.shape[1:] == shape if shape else images.shape[1] == 3),
        f"images must be a uint8 tensor of N × {' × '.join(map(str, shape or (3, 'height', 'width')))}",
    )
    names, frame, answers = [stream.classes[output] for output in outputs_of(method, task)], framing_of(method), []
    for part in images.split(BATCH) if len(images) else ():
        framed = frame(part.cpu()).to(method.device).contiguous(memory_format=torch.channels_last)
        answers += scores(method, inputs_of(method, framed), task).argmax(1).tolist()
    return [names[answer] for answer in answers]
