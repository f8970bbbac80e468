"""A learner as one file that plain PyTorch runs."""

import io
import json
from pathlib import Path

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn

from cllight.data.images import to_square
from cllight.distributed import on_first_rank
from cllight.errors import CllightError, require
from cllight.files import atomic_write
from cllight.learning.learner_fit import LearnerFit, open_learner
from cllight.learning.predict import outputs_of
from cllight.methods import Projection


class Deployed(nn.Module):
    """uint8 RGB images of any size to class probabilities. It holds the network and nothing the method remembers."""

    def __init__(self, fit: LearnerFit, task: int | None) -> None:
        super().__init__()
        method, outputs = fit.restored, outputs_of(fit, task)
        self.side, self.net = fit.datamodule.side, method.net
        self.backbone = fit.frozen.pretrained.cpu() if fit.frozen else None
        if isinstance(method, Projection):
            method.fold_in_trust_region(task or 0)
        with method.inference(task or 0):
            statistics = [{name: value.clone() for name, value in norm.named_buffers()} for norm in self.net.norms]
        for norm, own in zip(self.net.norms, statistics, strict=True):
            norm.load_state_dict(own, strict=False)
        for name, rows in list(self.net.head.named_parameters()):
            setattr(self.net.head, name, nn.Parameter(rows[outputs], requires_grad=False))

    def forward(self, images: Tensor) -> Tensor:
        x = to_square(images, self.side)
        return self.net(x if self.backbone is None else self.backbone(x.float() / 255).flatten(1)).softmax(1)


@isolate_rng()
def export(run: str | Path, file: str | Path, task: str | None = None) -> None:
    """Write a ``torch.export`` program, with the class names as its extra file ``classes.json``."""
    on_first_rank(lambda: _export(open_learner(run, ["--trainer.accelerator=cpu"]), Path(file), task))


def _export(fit: LearnerFit, file: Path, task: str | None) -> None:
    own = {
        path.resolve()
        for path in (fit.learner.checkpoint, fit.learner.backbone, fit.learner.config, fit.learner.results)
    }
    require(file.resolve() not in own and not file.is_dir(), f"cannot export over {file}")
    index, buffer = fit.task_index(task), io.BytesIO()
    names = [fit.datamodule.classes[output] for output in outputs_of(fit, index)]
    model, free = Deployed(fit, index).eval(), torch.export.Dim.DYNAMIC
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.contiguous()
    try:
        example = torch.zeros(2, 3, 37, 41, dtype=torch.uint8)
        program = torch.export.export(model, (example,), dynamic_shapes=({0: free, 2: free, 3: free},))
    except Exception as error:
        raise CllightError(f"torch.export cannot trace this network: {str(error).partition(chr(10))[0]}") from error
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # it names files on this machine
    torch.export.save(program, buffer, extra_files={"classes.json": json.dumps(names)})
    with atomic_write(file) as stream:
        stream.write(buffer.getbuffer())
