"""Heads that follow in closed form from sums over the features. They take no step and store no example."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.errors import require, require_positive
from cllight.memory.base import Memory, widened
from cllight.memory.moments import Moments
from cllight.methods.base import Method
from cllight.methods.network import HIDDEN_LOGIT
from cllight.networks.backbone import Backbone
from cllight.networks.classifier import Classifier

HELD_OUT_EVERY = 5  # every fifth example of a class chooses the regularisation, and then joins the fit
CALIBRATION_EXAMPLES, FEWEST_TO_CHOOSE = 2048, 10
SCALES = torch.logspace(-2, 3, 41)
Sample = tuple[Tensor, Tensor]  # features and labels


class ClosedForm(Method):
    """Each class weighs the same however many examples it has, so a rare class does not vanish."""

    diagonal = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fitting, self.held_out = Moments(self.diagonal), Moments(self.diagonal)
        self.batch_statistics = False  # the head is fitted to features on the stored statistics
        self.seen = Memory(counts=torch.empty(0, dtype=torch.long))

    def choose(self, sample: Sample | None) -> tuple[float, Tensor]:
        """The regularisation, and the head it gives without the held-out examples.

        ``sample`` has the newest task's held-out examples, unless they are too few to go by.
        """
        raise NotImplementedError

    def solve(self, regularisation: float, *parts: Moments) -> Tensor:
        """The head, as classes × (features + 1)."""
        raise NotImplementedError

    def build(self) -> None:
        head = self.net.head
        if head.bias is None:
            head.bias = nn.Parameter(torch.zeros(head.out_features))
        for moments in (self.fitting, self.held_out):
            moments.reserve(head.in_features + 1, head.out_features)

    def needs_training(self) -> bool:
        return False

    def on_task_end(self) -> None:
        if not isinstance(self.net.body, Backbone):
            self.notify("a closed-form head trains no network, so this one stays as it was initialised")
        train = self.task.train
        train = train.subset(train.rows.argsort())
        held = train.places_in_class() % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
        before = widened(self.seen.get_buffer("counts"), len(self.stream.classes))
        self.seen.counts = before + train.labels.bincount(minlength=len(before))
        weights = 1 / self.seen.counts.clamp_min(1).double()
        for moments, chosen in ((self.fitting, ~held), (self.held_out, held)):
            moments.reweigh(before.double() / self.seen.counts.clamp_min(1))
            for batch in train.subset(chosen).batches(self.evaluation_batch_size):
                moments.add(self._features(batch.x), batch.y, weights[batch.y])
        # A handful of examples must not reset what larger tasks chose.
        if self.history and held.sum() < FEWEST_TO_CHOOSE:
            regularisation, scale = self.choose(None)[0], self.history[-1]["measurements"]["score_scale"]
        else:
            sample = train.subset(held if held.any() else ~held).sample_evenly(CALIBRATION_EXAMPLES)
            features = torch.cat([self._features(batch.x) for batch in sample.batches(self.evaluation_batch_size)])
            regularisation, trial = self.choose((features, sample.labels))
            scale = self.calibrate(trial, features, sample.labels)[0]
        head = scale * self.solve(regularisation, self.fitting, self.held_out)
        self.net.head.weight.copy_(head[:, :-1])
        self.net.head.get_parameter("bias").copy_(head[:, -1].masked_fill(self.fitting.weight == 0, HIDDEN_LOGIT))
        self.measurements |= {"regularisation": regularisation, "score_scale": scale}

    def _features(self, x: Tensor) -> Tensor:
        with self.inference(self.cursor.task):
            return F.pad(self.features(x).double(), (0, 1), value=1.0)

    def calibrate(self, head: Tensor, features: Tensor, labels: Tensor) -> tuple[float, float]:
        """The factor on the scores that gives the least held-out cross-entropy, and that loss.

        The labels are smoothed a little, or a perfectly separated sample would claim certainty.
        """
        seen = self.fitting.weight > 0
        scores, targets = features @ head[seen].T, (seen.cumsum(0) - 1)[labels]
        scales = SCALES.to(scores) / (scores - scores.mean(1, keepdim=True)).square().mean().sqrt().clamp_min(1e-12)
        losses = torch.stack(
            [F.cross_entropy(each * scores, targets, label_smoothing=1 / (len(labels) + 2)) for each in scales]
        )
        return float(scales[losses.argmin()]), float(losses.min())

    def _measure_statistics(self) -> None:
        """The features must mean the same in every task, so batch norm keeps the statistics it has."""


class ClassMeans(ClosedForm):
    """The nearest class mean, with each feature scaled by its within-class variance, shrunk towards their average."""

    diagonal = True

    def choose(self, sample: Sample | None) -> tuple[float, Tensor]:
        shrinkages = (1.0, 0.9, 0.5, 0.1, 0.01) if sample else [self.history[-1]["measurements"]["regularisation"]]
        heads = [(each, self.solve(each, self.fitting)) for each in shrinkages]  # 1 is the plain Euclidean distance
        return min(heads, key=lambda pair: self.calibrate(pair[1], *sample)[1] if sample else 0)

    def solve(self, regularisation: float, *parts: Moments) -> Tensor:
        second, sums, weight = _totals(parts)
        means = sums[:, :-1] / weight.clamp_min(1e-30)[:, None]
        variance = (second[:-1] - weight @ means.square()).clamp_min(0) / weight.sum()
        variance = (
            variance.lerp(variance.mean().expand_as(variance), regularisation) + 1e-9 * second.mean() / weight.sum()
        )
        return torch.cat([means / variance, -(means.square() / variance).sum(1, keepdim=True) / 2], dim=1)


class Ridge(ClosedForm):
    """Ridge regression on one-hot targets. Its sums add up over tasks, so it equals joint training.

    Args:
        regularisation: λ, as a multiple of the mean squared feature. By default the power of √10 with the least squared
            error on the held-out examples of all tasks.
    """

    def __init__(self, regularisation: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(regularisation=regularisation)
        self.regularisation = regularisation

    def choose(self, sample: Sample | None) -> tuple[float, Tensor]:
        solved = cache(lambda regularisation: self.solve(regularisation, self.fitting))

        @cache
        def error(power: int) -> float:
            head = solved(10 ** (power / 2))
            return float((head * (head @ self.held_out.second - 2 * self.held_out.by_class)).sum())

        chosen = self.regularisation or 0.1
        if not self.regularisation and self.held_out.weight.any():
            # The last task's choice is nearly always the best start.
            start = round(2 * math.log10(self.history[-1]["measurements"]["regularisation"])) if self.history else -1
            chosen = 10 ** (_descend(error, start=min(max(start, -12), 5), lowest=-12, highest=6) / 2)
        return chosen, solved(chosen)

    def solve(self, regularisation: float, *parts: Moments) -> Tensor:
        second, sums, _ = _totals(parts)
        diagonal = second.diagonal()
        diagonal[:-1] += regularisation * diagonal[:-1].mean().clamp_min(1e-30)  # the bias is not penalised
        factor, failed = torch.linalg.cholesky_ex(second.T, upper=True)  # the layout that is copied least
        require(not failed, "the features are not finite, or ridge's regularisation is too small for them")
        return torch.cholesky_solve(sums.T, factor, upper=True).T


class RanPAC(Ridge):
    """Ridge on a fixed random ReLU expansion of the features (McDonnell et al., 2023).

    Args:
        width: The size of the expansion. The method keeps two float64 matrices of this size squared.
    """

    def __init__(self, width: int = 4096, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(width=width)
        self.width = width

    def make_classifier(self, body: nn.Module, example: Tensor) -> Classifier:
        net = super().make_classifier(body, example)
        projection = nn.Linear(net.head.in_features, self.width, bias=False).requires_grad_(False)
        nn.init.normal_(projection.weight, std=net.head.in_features**-0.5)
        net.expansion, net.head = nn.Sequential(projection, nn.ReLU()), nn.Linear(self.width, net.head.out_features)
        return net


def _totals(parts: tuple[Moments, ...]) -> list[Tensor]:
    totals = [each.clone() for each in parts[0].buffers()]
    for part in parts[1:]:
        torch._foreach_add_(totals, list(part.buffers()))
    return totals


def _descend(cost: Callable[[int], float], start: int, lowest: int, highest: int) -> int:
    """Walk downhill over the integers. Each value costs a factorisation, so a full grid would be slow."""
    direction = 1 if cost(start + 1) < cost(start) else -1
    while lowest <= start + direction <= highest and cost(start + direction) < cost(start):
        start += direction
    return start
