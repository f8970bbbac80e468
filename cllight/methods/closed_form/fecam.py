"""FeCAM (Goswami et al., 2023): the nearest class mean, by each class's own Mahalanobis distance."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.data.examples import Examples
from cllight.data.folder_stream import FolderStream
from cllight.data.sample import Sample
from cllight.errors import require, require_positive
from cllight.memory import ClassMap
from cllight.memory.gaussians import ClassGaussians, Gaussian
from cllight.methods.closed_form.base import FEWEST_TO_CHOOSE, ClosedForm, best_scale
from cllight.methods.closed_form.leave_one_out import LeftOut
from cllight.model import MASKED_LOGIT
from cllight.networks.classifier import Classifier

CLASSES_AT_ONCE = 16  # bounds the memory that a batch's offsets from the means take
CALIBRATION_EXAMPLES = 128  # each costs a factorisation


class MahalanobisHead(nn.Linear):
    """Minus the squared distance of the unit features from each class's mean, which is its row of the weight."""

    scale: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__(features, classes)
        nn.init.constant_(self.bias, MASKED_LOGIT)  # until a class is learnt
        self.whitening = nn.Parameter(torch.zeros(classes, features, features), requires_grad=False)
        self.register_buffer("scale", torch.ones(()))

    def distances(self, unit_features: Tensor) -> Tensor:
        groups = zip(self.weight.split(CLASSES_AT_ONCE), self.whitening.split(CLASSES_AT_ONCE), strict=True)
        whitened = ((unit_features - means[:, None]) @ whitening for means, whitening in groups)
        return torch.cat([offsets.square().sum(2) for offsets in whitened]).T

    def forward(self, features: Tensor) -> Tensor:
        return self.bias - self.scale * self.distances(F.normalize(features))


class FeCAM(ClosedForm):
    """Each class keeps the mean and covariance of its unit features. The covariance is shrunk, and made a correlation.

    Args:
        diagonal_shrinkage: Added to each variance, as a multiple of their mean.
        off_diagonal_shrinkage: Added to each other entry, as a multiple of their mean.
    """

    keeps_classes_apart = True

    def __init__(self, diagonal_shrinkage: float = 1.0, off_diagonal_shrinkage: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(diagonal_shrinkage=diagonal_shrinkage)
        require(
            0 <= off_diagonal_shrinkage <= diagonal_shrinkage < torch.inf,
            "off_diagonal_shrinkage must be from 0 to diagonal_shrinkage, and both finite",
        )
        self.diagonal_shrinkage, self.off_diagonal_shrinkage = diagonal_shrinkage, off_diagonal_shrinkage

    def make_classifier(self, body: nn.Module, example: Tensor) -> Classifier:
        net = super().make_classifier(body, example)
        net.head = MahalanobisHead(net.head.in_features, net.head.out_features)
        return net

    def build(self) -> None:
        self.gaussians = ClassGaussians(self.head.out_features, self.head.in_features)

    @property
    def head(self) -> MahalanobisHead:
        assert isinstance(self.net.head, MahalanobisHead)
        return self.net.head

    @property
    def counts(self) -> Tensor:
        return self.gaussians.counts

    def fit_head(self) -> None:
        train = self.task.train
        self._add(train.subset(train.rows.argsort()))
        self._solve(train.labels.unique().tolist())
        self.measurements["score_scale"] = scale = self._calibrated_scale()
        self.head.scale.fill_(scale)

    def prepare_change(self, classes: ClassMap, sample: Sample, leaving: Tensor) -> None:
        self._add(sample.examples.subset(leaving), sign=-1)

    def solve_again(self) -> None:
        self.head.bias.fill_(MASKED_LOGIT)
        self._solve(self.counts.nonzero()[:, 0].tolist())

    def present_left_out(self) -> LeftOut:
        def scores(features: Tensor, labels: Tensor) -> Tensor:
            distances = self.head.distances(features.to(self.head.weight.dtype)).double()
            for row, example, label in zip(distances, features.split(1), labels.tolist(), strict=True):
                rest = self.gaussians[label].joined(Gaussian.of(example), sign=-1)
                row[label] = self._whitened(example - rest.mean, rest).square().sum()
            return -distances

        return scores

    def _features(self, x: Tensor) -> Tensor:
        return F.normalize(super()._features(x))

    def _add(self, examples: Examples, sign: int = 1) -> None:
        by_class = examples.subset(examples.labels.argsort(stable=True))  # so that a batch changes few scatters
        for batch in self.model.batches(by_class):
            self.gaussians.add(self._features(batch.x), batch.y, sign)

    def _solve(self, labels: Iterable[int]) -> None:
        for label in labels:
            gaussian = self.gaussians[label]
            self.head.weight[label], self.head.bias[label] = gaussian.mean, 0
            self.head.whitening[label] = self._whitened(torch.eye(len(gaussian.mean)).to(gaussian.mean), gaussian)

    def _whitened(self, rows: Tensor, gaussian: Gaussian) -> Tensor:
        """So that their squared lengths are the class's distances."""
        covariance, width = gaussian.covariance, len(gaussian.mean)
        variance = covariance.trace()
        if variance <= 100 * self.gaussians.rounding:
            # Other classes stretch a squared distance up to this much. With none, one image would take their answers,
            # and with all of it, it would hardly ever win.
            stretch = 1 + 1 / self.diagonal_shrinkage
            return rows * stretch**0.25
        elsewhere = self.off_diagonal_shrinkage * (covariance.sum() - variance) / max(width * (width - 1), 1)
        covariance.add_(elsewhere).diagonal().add_(self.diagonal_shrinkage * variance / width - elsewhere)
        factor, failed = torch.linalg.cholesky_ex(covariance, upper=True)
        require(not failed, "the features are not finite, or diagonal_shrinkage is too small for them")
        return torch.linalg.solve_triangular(factor, rows * covariance.diagonal().sqrt(), upper=True, left=False)

    def _calibrated_scale(self) -> float:
        if isinstance(self.stream, FolderStream):
            return 1.0  # a learner calibrates on all its classes
        train, learnt = self.task.train, self.counts > 0
        sample = train.subset(self.can_leave_out(train.labels)).sample_evenly(CALIBRATION_EXAMPLES)
        if len(sample) < FEWEST_TO_CHOOSE:
            return float(self.head.scale)
        scores = self.present_left_out()(*self._labelled(sample))
        return best_scale(scores[:, learnt], (learnt.cumsum(0) - 1)[sample.labels])[0]
