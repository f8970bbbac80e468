"""A learner as one file that plain PyTorch, or an ONNX runtime, runs."""

import io
import json
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from cllight.data.images import Framing, to_square
from cllight.distributed import on_first_rank
from cllight.errors import CllightError
from cllight.files import atomic_write
from cllight.learner import onnx_format
from cllight.learner.destinations import EXPORT, EXPORT_FORMAT, EXPORT_STAMP
from cllight.learner.learner_fit import LearnerFit, open_learner
from cllight.learner.predict import outputs_of
from cllight.methods import Projection
from cllight.runs.process import library_call


class Deployed(nn.Module):
    """uint8 RGB images of any size to class probabilities. It holds the network and nothing the method remembers."""

    def __init__(self, fit: LearnerFit, task: int | None) -> None:
        super().__init__()
        self.scale = fit.confidence_scale(task)  # first, since it may run the network that is changed below
        method, outputs = fit.restored, outputs_of(fit, task)
        self.classes = [fit.datamodule.classes[output] for output in outputs]
        self.framing: Framing = fit.framing or partial(to_square, side=fit.datamodule.side)
        self.net = method.net
        self.backbone = fit.frozen.pretrained.cpu() if fit.frozen else None
        if isinstance(method, Projection):
            method.fold_in_trust_region(task or 0)
        with method.inference(task or 0):
            statistics = [{name: value.clone() for name, value in norm.named_buffers()} for norm in self.net.norms]
        for norm, own in zip(self.net.norms, statistics, strict=True):
            norm.load_state_dict(own, strict=False)
        for name, rows in list(self.net.head.named_parameters()):
            setattr(self.net.head, name, nn.Parameter(rows[outputs], requires_grad=False))
        for tensor in (*self.parameters(), *self.buffers()):
            tensor.data = tensor.data.contiguous()
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        x = self.framing(images)
        logits = self.net(x if self.backbone is None else self.backbone(x.float() / 255).flatten(1))
        return (logits * (self.scale or 1.0)).softmax(1)

    def metadata(self) -> dict[str, str]:
        stamp = {"format": EXPORT_FORMAT, "calibrated": self.scale is not None}
        return {"classes.json": json.dumps(self.classes), EXPORT_STAMP: json.dumps(stamp)}


@library_call()
def export(run: str | Path, file: str | Path, task: str | None = None, force: bool = False) -> None:
    """Write ONNX if ``file`` ends in ``.onnx``, else a ``torch.export`` program. Both hold ``classes.json``.

    A file that is already there is replaced only if it is an earlier export, or with ``force``.
    """
    on_first_rank(lambda: _export(Path(run), Path(file), task, force))


def _export(run: Path, file: Path, task: str | None, force: bool) -> None:
    EXPORT.require_place(file, force)
    as_onnx = file.suffix.lower() == ".onnx"
    if as_onnx:
        onnx_format.require_packages()
    fit = open_learner(run, ["--trainer.accelerator=cpu"])
    model = Deployed(fit, fit.task_index(task))
    content = _as_onnx(model) if as_onnx else _as_program(model)
    EXPORT.require_place(file, force)  # tracing takes a while
    with atomic_write(file) as stream:
        stream.write(content)


def _traced(model: Deployed) -> torch.export.ExportedProgram:
    example, free = torch.zeros(2, 3, 37, 41, dtype=torch.uint8), torch.export.Dim.DYNAMIC
    try:
        program = torch.export.export(model, (example,), dynamic_shapes=({0: free, 2: free, 3: free},))
    except Exception as error:
        raise CllightError(f"torch.export cannot trace this network: {str(error).partition(chr(10))[0]}") from error
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # it names files on this machine
    return program


def _as_program(model: Deployed) -> memoryview:
    buffer = io.BytesIO()
    torch.export.save(_traced(model), buffer, extra_files=model.metadata())
    return buffer.getbuffer()


def _as_onnx(model: Deployed) -> bytes:
    model.float()  # runtimes have few operators for float64
    samples = onnx_format.samples(model)
    model.framing = onnx_format.with_portable_resizing(model.framing)
    content = onnx_format.converted(_traced(model), model.metadata())
    onnx_format.require_same_answers(content, samples)
    return content
