"""A learner or a benchmark run as one file that plain PyTorch, or an ONNX runtime, runs."""

import io
import logging
from pathlib import Path

import torch

from cllight.distributed import on_first_rank
from cllight.errors import CllightError, require
from cllight.files import atomic_write
from cllight.learner.deployed import Deployed, StoredHead, WithOwnRule, deployed, traceable
from cllight.learner.destinations import EXPORT
from cllight.learner.learner_graph import learner_bundle
from cllight.learner.opening import Saved
from cllight.learner.store import LearnerFolder
from cllight.memory.replay import ExampleMemory
from cllight.methods.answers import find_task, require_plain_images
from cllight.runs.process import library_call
from cllight.serving import onnx_format
from cllight.serving.conversion import keep_converted
from cllight.serving.database import keeps_features
from cllight.serving.graphs import keep_learner_graph
from cllight.serving.model import Choices
from cllight.serving.stored import Network, read_stored
from cllight.serving.torch_backbone import restored_backbone

ON_CPU = ["--trainer.accelerator=cpu"]
log = logging.getLogger("cllight")


@library_call()
def export(
    run: str | Path,
    file: str | Path | None = None,
    task: str | int | None = None,
    force: bool = False,
    *,
    serving: bool = False,
) -> None:
    """Write ONNX if ``file`` ends in ``.onnx``, else a ``torch.export`` program. Both hold ``classes.json``.

    ``run`` is a learner, a benchmark run or a checkpoint, and ``task`` a name or a number from 1.
    A file that is already there is replaced only if it is an earlier export, or with ``force``.
    With ``serving`` and no file, the learner's own folder gets what ``cllight.load`` needs of it.
    """
    if file is None:
        require(serving, "give the FILE to export to, such as model.onnx or model.pt2")
        require(task is None, "--serving prepares every task, so it takes no --task")
        on_first_rank(lambda: _prepare_to_serve(Path(run)))
    else:
        require(not serving, "--serving writes into RUN, so it takes no FILE")
        on_first_rank(lambda: _export(Path(run), Path(file), task, force))


def _prepare_to_serve(run: Path) -> None:
    if keeps_features(run):
        network = read_stored(run).network
    else:
        bundle = learner_bundle(run, lambda checkpoint: Saved(LearnerFolder(run), checkpoint).learner(ON_CPU).restored)
        keep_learner_graph(run, bundle)
        network = bundle.description["backbone"] and Network(**bundle.description["backbone"])
    if network:
        keep_converted(restored_backbone(run, network), network.side, run)


def _export(run: Path, file: Path, task: str | int | None, force: bool) -> None:
    EXPORT.require_place(file, force)
    as_onnx = file.suffix.lower() == ".onnx"
    model = _stored_head(run, task) if keeps_features(run) else _to_deploy(Saved.at(run), task)
    content = _as_onnx(model) if as_onnx else _as_program(model)
    EXPORT.require_place(file, force)  # tracing takes a while
    with atomic_write(file) as stream:
        stream.write(content)


def _stored_head(run: Path, task: str | int | None) -> Deployed:
    stored = read_stored(run)
    choices = Choices.of_stored(stored)
    choice = choices.of(choices.find(task))
    if choice.scale is None:
        log.warning(f"this learner gives no confidence, because {choice.why_none}")
    return traceable(StoredHead(stored, choice, restored_backbone(run, stored.network)))


def _to_deploy(saved: Saved, task: str | int | None) -> Deployed:
    if saved.is_learner:
        fit = saved.learner(ON_CPU)
        index = fit.task_index(task)
        return deployed(fit.restored, index, fit.confidence_scale(index))
    method = saved.benchmark_method()
    require_plain_images(method.stream)
    index = find_task(method.stream, len(method.history), task, "run")
    if method.model.settings.batch_statistics and method.net.norms:
        log.warning(
            "this run was scored on each test batch's own statistics, but the export uses the stored ones: "
            "its accuracy is that under with_stored_statistics in results.json"
        )
    return deployed(method, index, scale=None)


def _traced(model: Deployed) -> torch.export.ExportedProgram:
    example = torch.zeros(2, *(model.image_shape or (3, 37, 41)), dtype=torch.uint8)
    expected = onnx_format.samples(model, model.image_shape) if isinstance(model, WithOwnRule) else []
    program = onnx_format.traced(model, example, (0,) if model.image_shape else (0, 2, 3))
    if isinstance(model, WithOwnRule):
        _keep_only_what_is_read(program, model)
        for images, probabilities in expected:
            same = torch.allclose(program.module()(images), probabilities, rtol=0, atol=onnx_format.TOLERANCE)
            require(same, "once traced, this method's test rule gives other answers, so it cannot be exported")
    return program


def _keep_only_what_is_read(program: torch.export.ExportedProgram, model: WithOwnRule) -> None:
    """A view would be saved with the whole tensor that it looks into."""
    memories = [module for module in model.method.modules() if isinstance(module, ExampleMemory) and len(module)]
    stored = {memory.x.untyped_storage().data_ptr() for memory in memories}
    tensors = {name: value for name, value in program.constants.items() if isinstance(value, torch.Tensor)}
    if any(tensor.untyped_storage().data_ptr() in stored for tensor in tensors.values()):
        log.warning("this method's test rule reads its stored examples, so the export holds them")
    program.constants.update({name: value.detach().contiguous().clone() for name, value in tensors.items()})


def _as_program(model: Deployed) -> memoryview:
    buffer = io.BytesIO()
    torch.export.save(_traced(model), buffer, extra_files=model.metadata())
    return buffer.getbuffer()


def _as_onnx(model: Deployed) -> bytes:
    model.to_float32()  # runtimes have few operators for float64
    samples = onnx_format.samples(model, model.image_shape)
    model.framing = onnx_format.with_portable_resizing(model.framing)
    vars(model)["logits"] = onnx_format.with_portable_distances(model.logits)
    program = _traced(model)
    try:
        content = onnx_format.converted(program, "images", "probabilities", model.metadata())
        onnx_format.require_same_answers(content, samples)
    except CllightError as error:
        raise CllightError(f"{error}; export to .pt2") from error
    return content
