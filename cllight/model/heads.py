"""Which of the head's outputs belong to each task."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cllight.errors import require

MASKED_LOGIT = -1e9  # finite, so that differences and softened distributions of masked logits stay numbers


class TaskHeads(nn.Module):
    """With a head for each task, a head is some rows of one linear layer, and the other rows' logits are masked."""

    unused: Tensor  # tasks × outputs; all false under a shared head
    trained_on: Tensor  # for each task, whether a step of the present one has used its head

    def __init__(self, outputs_by_task: Sequence[Sequence[int]], outputs: int, separate: bool) -> None:
        super().__init__()
        self.separate, self.outputs_by_task = separate, outputs_by_task
        unused = torch.full((len(outputs_by_task), outputs), separate)
        for row, own in zip(unused, outputs_by_task, strict=True):
            row[list(own)] = False
        self.register_buffer("unused", unused, persistent=False)
        self.register_buffer("trained_on", torch.zeros(len(unused), dtype=torch.bool), persistent=False)

    def restrict(self, logits: Tensor, tasks: Tensor) -> Tensor:
        return logits.masked_fill(self.unused[tasks], MASKED_LOGIT) if self.separate else logits

    def completed(self, scores: Tensor, tasks: Tensor) -> Tensor:
        """Scores for the first outputs, as restricted scores for them all."""
        outputs = self.unused.shape[1]
        fits = scores.ndim == 2 and len(scores) == len(tasks) and scores.shape[1] <= outputs
        require(fits, f"test_logits must give {len(tasks)} × {outputs} scores, not {tuple(scores.shape)}")
        if scores.shape[1] < outputs:
            scores = nn.functional.pad(scores, (0, outputs - scores.shape[1]), value=MASKED_LOGIT)
        return self.restrict(scores, tasks)

    def used_by(self, tasks: Tensor) -> Tensor:
        """A mask of the outputs that any of these tasks uses."""
        return ~self.unused[tasks.unique()].all(0)
