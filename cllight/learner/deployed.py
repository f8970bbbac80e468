"""A learner or a method as a module from uint8 images to class probabilities, which ``torch.export`` can trace."""

import json
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.autograd.calls import handling
from cllight.data.folder_stream import FolderStream
from cllight.data.images import Framing, to_square
from cllight.heads.scoring import Head
from cllight.learner.destinations import EXPORT_FORMAT, EXPORT_STAMP
from cllight.learner.guarded import is_bundled
from cllight.learner.kinds import has_adapter
from cllight.methods import Method, Projection
from cllight.methods.answers import framing_of, frozen_backbone, outputs_of, scores, unlabelled
from cllight.model import MASKED_LOGIT
from cllight.networks.adapters.folding import fold_into_weights
from cllight.networks.adapters.lora import LoRA
from cllight.networks.pretrained import Pretrained
from cllight.serving.stored import Choice, Stored


class Deployed(nn.Module):
    """``scale`` calibrates the logits. A benchmark's images have one ``image_shape``, and a learner has a ``side``."""

    subject = "this network"

    def __init__(
        self,
        classes: list[str],
        scale: float | None,
        framing: Framing,
        backbone: Pretrained | None,
        side: int | None,
        image_shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.classes, self.scale, self.framing, self.image_shape = classes, scale, framing, image_shape
        self.backbone, self.side = backbone, side

    def logits(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        x = self.framing(images)
        logits = self.logits(x if self.backbone is None else self.backbone(x.float() / 255).flatten(1))
        return (logits * (self.scale or 1.0)).softmax(1)

    def to_float32(self) -> None:
        self.float()

    def metadata(self) -> dict[str, str]:
        stamp = {"format": EXPORT_FORMAT, "calibrated": self.scale is not None}
        shape = {"image_shape": self.image_shape} if self.image_shape else {"side": self.side}
        return {"classes.json": json.dumps(self.classes), EXPORT_STAMP: json.dumps(stamp | shape)}


class StoredHead(Deployed):
    """A learner that keeps features: its backbone, and its head's rows for the classes of one choice."""

    def __init__(self, stored: Stored, choice: Choice, backbone: Pretrained) -> None:
        framing = backbone.framing or partial(to_square, side=stored.network.side)
        classes = [stored.classes[output] for output in choice.outputs]
        super().__init__(classes, choice.scale, framing, backbone, stored.network.side)
        for name, values in stored.head._asdict().items():
            by_class = name in ("directions", "gains", "offsets")
            self.register_buffer(name, torch.tensor(values[choice.outputs] if by_class else values).contiguous())

    def logits(self, inputs: Tensor) -> Tensor:
        return Head(*(getattr(self, name) for name in Head._fields)).answers(inputs).scores


class OfMethod(Deployed):
    """It takes over the method, which is of no other use afterwards."""

    def __init__(self, method: Method, outputs: list[int], scale: float | None) -> None:
        classes = [method.stream.classes[output] for output in outputs]
        side = method.stream.side if isinstance(method.stream, FolderStream) else None
        super().__init__(classes, scale, framing_of(method), frozen_backbone(method), side, method.stream.image_shape)
        self.outputs = outputs


class NetworkAlone(OfMethod):
    """The network with one task's statistics and scalings written into it, and nothing that the method remembers."""

    def __init__(self, method: Method, task: int | None, outputs: list[int], scale: float | None) -> None:
        super().__init__(method, outputs, scale)
        self.net = method.net
        if isinstance(method, Projection):
            method.fold_in_trust_region(task or 0)
        with method.inference(task or 0):
            statistics = [{name: value.clone() for name, value in norm.named_buffers()} for norm in self.net.norms]
        for norm, own in zip(self.net.norms, statistics, strict=True):
            norm.load_state_dict(own, strict=False)
        for name, rows in list(self.net.head.named_parameters()):
            setattr(self.net.head, name, nn.Parameter(rows[self.outputs], requires_grad=False))

    def logits(self, inputs: Tensor) -> Tensor:
        return self.net(inputs)


class WithOwnRule(OfMethod):
    """The method is no submodule, so a trace takes in only the tensors that its test rule reads."""

    subject = "this method's test rule (write x.shape[0] for len(x), and branch on no tensor's value)"
    method: Method

    def __init__(self, method: Method, task: int | None, outputs: list[int], scale: float | None) -> None:
        super().__init__(method, outputs, scale)
        vars(self)["method"], self.task = method.eval(), task
        vars(method.model)["run"] = self._run

    def _run(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """In place of ``TaskModel.run``, whose choice of kernels looks at the size of the batch."""
        model = self.method.model
        with handling(*model.handlers(model.current.task)):
            return function(x)

    def logits(self, inputs: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():
            return scores(self.method, inputs, self.task)
        # The checks around the rule would tie a trace to one batch size. The export is compared with them afterwards.
        with self.method.inference(self.task or 0, "stored"):
            found = self.method.test_logits(unlabelled(inputs, self.task))
        return F.pad(found, (0, len(self.method.stream.classes) - found.shape[1]), value=MASKED_LOGIT)[:, self.outputs]

    def to_float32(self) -> None:
        self.method.float()
        for name, value in vars(self.method).items():
            if isinstance(value, Tensor) and value.is_floating_point():
                vars(self.method)[name] = value.float()


def deployed(method: Method, task: int | None, scale: float | None, every_head: bool = False) -> Deployed:
    """With ``every_head``, a network that has a head for each task keeps them all."""
    folds_its_handlers = type(method).handlers in (Method.handlers, Projection.handlers)
    kind = NetworkAlone if folds_its_handlers and not method.has_own_test_rule else WithOwnRule
    outputs = list(range(len(method.stream.classes))) if every_head else outputs_of(method, task)
    model, adapter = kind(method, task, outputs, scale), method.body.adapter if has_adapter(method) else None
    # A user's rule or handler may reach into the branches.
    if isinstance(adapter, LoRA) and (
        kind is NetworkAlone or (is_bundled(type(method)) and not method.handlers(task or 0))
    ):
        fold_into_weights(adapter, method.body)
    return traceable(model)


def traceable(model: Deployed) -> Deployed:
    model.cpu().eval()
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.contiguous()
    return model
