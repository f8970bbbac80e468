"""SLCA (Zhang et al., 2023): fine-tune slowly, and then align the head on features drawn from each class's Gaussian."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cllight.engine.phases import Phase, Solve, Train
from cllight.errors import require_non_negative, require_positive
from cllight.memory.gaussians import ClassGaussians
from cllight.methods.adapters.base import AdapterMethod

LEAST_VARIANCE = 1e-4  # added in every direction
OLDEST_SHARE = 0.9  # of its mean, that a class is drawn around as its task recedes
ALIGNMENT_MOMENTUM, ALIGNMENT_DECAY = 0.9, 5e-4


class SLCA(AdapterMethod):
    """The aligned head answers, and the next task trains on from the head as it was before.

    Args:
        blocks: How many of the last blocks are fine-tuned; null is the whole model.
        backbone_share: Their share of the learning rate, which is the head's.
        alignment_epochs: 0 leaves the slow learner alone.
        alignment_lr: The alignment's starting rate, under SGD and a cosine.
        draws: Features drawn for each class in an epoch of the alignment, and the size of its batches.
        temperature: Divides the logits there, once their length is normalised.
    """

    def __init__(
        self,
        blocks: int | None = 4,
        backbone_share: float = 0.01,
        alignment_epochs: int = 5,
        alignment_lr: float = 0.01,
        draws: int = 256,
        temperature: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_positive(blocks=blocks, backbone_share=backbone_share, alignment_lr=alignment_lr)
        require_positive(draws=draws, temperature=temperature)
        require_non_negative(alignment_epochs=alignment_epochs)
        self.backbone.unfreeze(blocks)
        self.backbone_share, self.draws, self.temperature = backbone_share, draws, temperature
        self.alignment_epochs, self.alignment_lr = alignment_epochs, alignment_lr

    @property
    def aligns(self) -> bool:
        """The heads of different tasks never compete."""
        return self.alignment_epochs > 0 and not self.model.heads.separate

    def build(self) -> None:
        super().build()
        if self.aligns:
            self.gaussians = ClassGaussians(self.net.head.out_features, self.net.head.in_features)
            self.unaligned = copy.deepcopy(self.net.head).requires_grad_(False)

    def on_task_start(self) -> None:
        if self.aligns:
            self.net.head.load_state_dict(self.unaligned.state_dict())
        super().on_task_start()

    def relative_rate(self, parameter: Tensor) -> float:
        return 1.0 if parameter in set(self.net.head.parameters()) else self.backbone_share

    def phases(self) -> list[Phase]:
        return [Train(), Solve(self._remember_and_align)] if self.aligns else [Train()]

    def _remember_and_align(self) -> None:
        with self.inference(self.task.index):
            for batch in self.model.batches(self.task.train):
                self.gaussians.add(self.features(batch.x), batch.y)
        self.unaligned.load_state_dict(self.net.head.state_dict())
        if self.task.index > 0:
            self._align()

    def _align(self) -> None:
        head, learnt = self.net.head, self.gaussians.counts.nonzero()[:, 0]
        latest = {output: task.index for task in self.stream.tasks[: self.task.index + 1] for output in task.outputs}
        tasks = learnt.new_tensor([latest.get(output, self.task.index) for output in learnt.tolist()])
        recency = (tasks + 1).double() / (self.task.index + 1)
        means = ((OLDEST_SHARE + (1 - OLDEST_SHARE) * recency)[:, None] * self.gaussians.means[learnt]).to(head.weight)
        roots = [self.gaussians.root(label, LEAST_VARIANCE).to(head.weight) for label in learnt.tolist()]
        in_task = (tasks[:, None] == tasks.unique()).to(head.weight)

        rows = [parameter[learnt].requires_grad_() for parameter in (head.weight, head.bias)]
        optimizer = torch.optim.SGD(rows, self.alignment_lr, ALIGNMENT_MOMENTUM, weight_decay=ALIGNMENT_DECAY)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.alignment_epochs)
        for _ in range(self.alignment_epochs):
            features = torch.cat([self._drawn(mean, root) for mean, root in zip(means, roots, strict=True)])
            for chosen in torch.randperm(len(features)).to(self.device).split(self.draws):
                with torch.enable_grad(), torch.autocast(self.device.type, enabled=False):
                    logits = F.linear(features[chosen], *rows)
                    length = (logits.square() @ in_task + 1e-14).sqrt().mean(1, keepdim=True)
                    F.cross_entropy(logits / (self.temperature * length), chosen // self.draws).backward()
                optimizer.step()
                optimizer.zero_grad()
            schedule.step()
        head.weight[learnt], head.bias[learnt] = rows

    def _drawn(self, mean: Tensor, root: Tensor) -> Tensor:
        return torch.addmm(mean, torch.randn(self.draws, len(mean), dtype=mean.dtype).to(self.device), root)
