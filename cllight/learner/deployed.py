"""A method as a module from uint8 images to class probabilities, in a form that ``torch.export`` can trace."""

import json
from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from cllight.autograd.calls import handling
from cllight.learner.destinations import EXPORT_FORMAT, EXPORT_STAMP
from cllight.methods import Method, Projection
from cllight.methods.answers import framing_of, frozen_backbone, outputs_of, scores, unlabelled
from cllight.model import MASKED_LOGIT


class Deployed(nn.Module):
    """It takes over the method, which is of no other use afterwards. ``scale`` calibrates the logits."""

    subject = "this network"

    def __init__(self, method: Method, task: int | None, scale: float | None) -> None:
        super().__init__()
        self.scale, self.outputs = scale, outputs_of(method, task)
        self.classes = [method.stream.classes[output] for output in self.outputs]
        self.framing, self.image_shape = framing_of(method), method.stream.image_shape
        self.backbone = frozen_backbone(method)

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
        shape = {"image_shape": self.image_shape} if self.image_shape else {}
        return {"classes.json": json.dumps(self.classes), EXPORT_STAMP: json.dumps(stamp | shape)}


class NetworkAlone(Deployed):
    """The network with one task's statistics and scalings written into it, and nothing that the method remembers."""

    def __init__(self, method: Method, task: int | None, scale: float | None) -> None:
        super().__init__(method, task, scale)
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


class WithOwnRule(Deployed):
    """The method is no submodule, so a trace takes in only the tensors that its test rule reads."""

    subject = "this method's test rule (write x.shape[0] for len(x), and branch on no tensor's value)"
    method: Method

    def __init__(self, method: Method, task: int | None, scale: float | None) -> None:
        super().__init__(method, task, scale)
        vars(self)["method"], self.task = method.eval(), task
        vars(method.model)["run"] = self._run

    def _run(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """In place of ``TaskModel.run``, whose choice of kernels looks at the size of the batch."""
        model = self.method.model
        with handling(*model.handlers(model.current.task)):
            return function(x)

    def logits(self, inputs: Tensor) -> Tensor:
        if isinstance(inputs.shape[0], int):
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


def deployed(method: Method, task: int | None, scale: float | None) -> Deployed:
    folds_its_handlers = type(method).handlers in (Method.handlers, Projection.handlers)
    kind = NetworkAlone if folds_its_handlers and not method.has_own_test_rule else WithOwnRule
    model = kind(method, task, scale).cpu().eval()
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.contiguous()
    return model
