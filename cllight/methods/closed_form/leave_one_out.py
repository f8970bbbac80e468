"""The scores that a closed-form head would give one of its own training examples, had it never seen that example.

The example is replaced by the mean of the rest of its class. The class so keeps its weight, and the sums keep no
trace of the example. Features end with a constant 1, every class weighs 1, and each example's class has two or more.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

LeftOut = Callable[[Tensor, Tensor], Tensor]  # features and labels to scores


def ridge_left_out(factor: Tensor, means: Tensor, counts: Tensor) -> LeftOut:
    """By Woodbury's identity. ``factor`` is the upper Cholesky factor of the penalised second moment."""

    def whitened(rows: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(factor, rows, upper=True, left=False)

    centres = whitened(means)

    def scores(features: Tensor, labels: Tensor) -> Tensor:
        example, count = whitened(features), counts[labels, None].double()
        pair = torch.stack([example, (count * centres[labels] - example) / (count - 1)], dim=1)
        weight_changes = torch.stack([-1 / count, 1 / count], dim=2)
        system = torch.eye(2).to(pair) + pair @ pair.mT * weight_changes
        targets = F.one_hot(labels, len(means)).double()
        return targets - (torch.linalg.inv(system)[:, :1] @ (targets[:, None] - pair @ centres.T))[:, 0]

    return scores


def class_means_left_out(
    means: Tensor, variance: Tensor, counts: Tensor, shrunk: Callable[[Tensor], Tensor]
) -> LeftOut:
    """``variance`` is within classes, and ``shrunk`` regularises it. Neither it nor ``means`` has the constant."""

    def scores(features: Tensor, labels: Tensor) -> Tensor:
        example, count = features[:, :-1], counts[labels, None].double()
        offset = example - means[labels]
        precision = 1 / shrunk(variance - offset.square() / ((count - 1) * counts.count_nonzero()))
        length = (example.square() * precision).sum(1, keepdim=True)
        found = (example * precision) @ means.T - precision @ means.square().T / 2
        own_distance = ((offset * count / (count - 1)).square() * precision).sum(1, keepdim=True)
        # The mean of one example fewer is noisier, and so further away: by n²/(n² − 1) in expectation.
        return found.scatter(1, labels[:, None], (length - own_distance * (1 - count**-2)) / 2)

    return scores
