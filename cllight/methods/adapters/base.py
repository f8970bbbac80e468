"""What the methods for pretrained backbones share."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from cllight.autograd.gradient import Gradient
from cllight.data import Batch, Stream
from cllight.errors import CllightError, require
from cllight.methods.base import Method
from cllight.model import MASKED_LOGIT
from cllight.model.labels import mixed_labels
from cllight.networks.backbone import Backbone


class AdapterMethod(Method):
    """A method for a pretrained backbone, whose loss compares only the present task's classes with each other."""

    # Whether the answers come from rows of the head that only the local loss has trained.
    relies_on_local_loss: ClassVar[bool] = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(self.body, Backbone):
            raise CllightError(
                f"{type(self).__name__} adapts a pretrained backbone, and {type(self.body).__name__} is none: "
                "add -c configs/backbones/dinov2_small.yaml"
            )

    @property
    def backbone(self) -> Backbone:
        assert isinstance(self.body, Backbone)
        return self.body

    def attach(self, stream: Stream, precision: str = "32-true") -> None:
        super().attach(stream, precision)
        heads = self.model.heads
        if heads.mask_unseen == "never" and not heads.separate:
            heads.mask_unseen = "testing"  # a local loss never pushes down the random outputs of classes yet to come

    def local(self, logits: Tensor) -> Tensor:
        return logits.masked_fill(self.absent_classes, MASKED_LOGIT)

    @property
    def absent_classes(self) -> Tensor:
        """A mask of other tasks' classes, but for those that this one has images of, as in a blurry stream."""
        return self.model.heads.foreign[self.task.index].index_fill(0, self.task.train.labels, False)

    def prepare_phase(self) -> None:
        super().prepare_phase()
        require(
            not self.relies_on_local_loss or int((~self.absent_classes).sum()) > 1,
            f"{type(self).__name__} learns by telling a task's classes apart, and task {self.task.index + 1} has only "
            "one: give it two or more, or use best_adapter",
        )

    def update(self, gradient: Gradient) -> None:
        """Weight decay must not shrink the head's rows for absent classes. A phase with its own loss may train them."""
        head = [] if self._training.phase.loss else [rows for rows in self.net.head.parameters() if rows.ndim]
        absent = self.absent_classes
        before = {rows: rows.clone() for rows in head if len(rows) == len(absent)}
        super().update(gradient)
        for rows, old in before.items():
            rows.copy_(torch.where(absent.view(-1, *[1] * (rows.ndim - 1)), old, rows))

    def task_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return super().task_loss(self.local(logits), labels)

    def task_loss_of(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.task_loss(logits, mixed_labels(batch, logits))
