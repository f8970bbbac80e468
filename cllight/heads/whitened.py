"""Class means compared after whitening by the spread within classes, solved from sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from cllight.errors import require
from cllight.heads.scoring import Answers, Head
from cllight.heads.sums import Sums
from cllight.linalg import add_symmetric

Kind = Literal["cosine", "linear"]
TINY = 1e-30
LEAST_VARIANCE = 1e-8  # of the mean square; anything smaller is the rounding of features that do not vary


@dataclass(frozen=True)
class Settings:
    kind: Kind  # by the angle to each mean, or a linear discriminant
    weights: tuple[float, ...]  # of the groups of features
    regularisation: float  # added to the covariance, as a multiple of each group's variance over its weight
    correction: float  # γ: the mean of n examples is taken to be √(1 + γ/n) times too long

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", tuple(self.weights))  # JSON has only lists


def usual_settings(widths: Sequence[int]) -> Settings:
    """For when there is nothing to choose by."""
    return Settings("cosine", (1.0,) + (0.1,) * (len(widths) - 1), 0.1, 1.0)


class Spread:
    """What the sums say before any setting is chosen. Every class has an example."""

    def __init__(self, sums: Sums, widths: Sequence[int]) -> None:
        self.counts, self.widths = sums.counts.double(), list(widths)
        total, classes = float(self.counts.sum()), len(self.counts)
        means = sums.by_class / self.counts[:, None]
        self.freedom = max(total - classes, 1)
        self.covariance = -sums.second
        add_symmetric(self.covariance, means, sums.by_class)
        self.covariance /= -self.freedom
        # Each class's part in the centre. A lone class would lie at the centre, and so have no direction.
        self.share = 1 / classes if classes > 1 else 0.0
        self.centre = self.share * means.sum(0)
        self.means = means.sub_(self.centre)
        squares = sums.second.diagonal() / total
        variances = (squares - (sums.by_class.sum(0) / total).square()).maximum(LEAST_VARIANCE * squares)
        self.variances = torch.stack([group.mean() for group in variances.split(self.widths)]).clamp_min(TINY)

    def factor(self, settings: Settings) -> Tensor:
        """The upper Cholesky factor of the regularised covariance."""
        penalties = settings.regularisation * self.variances / self.variances.new_tensor(settings.weights)
        matrix = self.covariance.clone()
        matrix.diagonal().add_(torch.cat([p.expand(width) for p, width in zip(penalties, self.widths, strict=True)]))
        factor, failed = matrix.T, matrix.new_empty((), dtype=torch.int32)  # LAPACK's layout, so it is not copied
        torch.linalg.cholesky_ex(factor, upper=True, out=(factor, failed))
        require(not failed, "the features are not finite, or the regularisation is too small for them")
        return factor


class Products(NamedTuple):
    """Of examples and class means, centred and whitened as if each example had not been learnt."""

    crossed: Tensor  # examples × classes
    example_squares: Tensor  # examples × 1
    mean_squares: Tensor  # examples × classes
    counts: Tensor  # examples × classes

    def answers(self, kind: Kind, correction: float) -> Answers:
        lengths = (self.mean_squares.clamp_min(0) + TINY).sqrt()
        length = (self.example_squares.clamp_min(0) + TINY).sqrt()
        cosines = (self.crossed / (lengths * length)).clamp(-1, 1)
        gains, offsets, power = _scoring(kind, correction, lengths, self.counts)
        return Answers(cosines * gains * length**power + offsets, cosines)


def left_out_products(spread: Spread, examples: Tensor, means: Tensor, counts: Tensor, labels: Tensor) -> Products:
    """From whitened ``examples`` and ``means``. Leaving one out moves everything along its residual alone.

    The covariance loses a term of rank one, whose inverse is Sherman and Morrison's. The regularisation and the
    covariance's divisor stay as they are.
    """
    residuals, count = examples - means[labels], counts[labels, None]
    own = labels[:, None] == torch.arange(len(means), device=labels.device)
    size = residuals.square().sum(1, keepdim=True)
    lost = count / ((count - 1) * spread.freedom)
    stretch = lost / (1 - lost * size).clamp_min(1e-12)
    centre_step = spread.share / (count - 1)
    steps = centre_step - own / (count - 1)
    moved = examples + centre_step * residuals
    present, places = labels.unique(return_inverse=True)
    crossed = examples @ means.T  # the only large product, where the examples are of a few classes
    example_along, means_along = (moved * residuals).sum(1, keepdim=True), crossed - (means[present] @ means.T)[places]
    moved_along = means_along + steps * size
    return Products(
        crossed + centre_step * means_along + example_along * (steps + stretch * moved_along),
        moved.square().sum(1, keepdim=True) + stretch * example_along.square(),
        means.norm(dim=1).square() + steps * (means_along + moved_along) + stretch * moved_along.square(),
        counts - own.double(),
    )


def whiten(factor: Tensor, rows: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(factor, rows, upper=True, left=False)


def _scoring(kind: Kind, correction: float, lengths: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, float]:
    """The gains, offsets and length power of a ``Head`` whose whitened means have these lengths."""
    excess = 1 + correction / counts
    if kind == "cosine":
        return excess.sqrt(), torch.zeros_like(lengths), 0.0
    return lengths, -lengths.square() / (2 * excess), 1.0


class Solved:
    def __init__(self, sums: Sums, widths: Sequence[int], settings: Settings) -> None:
        self.settings, self._spread = settings, Spread(sums, widths)
        self._factor = self._spread.factor(settings)
        self._means = whiten(self._factor, self._spread.means)

    @cached_property
    def head(self) -> Head:
        lengths = (self._means.square().sum(1) + TINY).sqrt()
        gains, offsets, power = _scoring(self.settings.kind, self.settings.correction, lengths, self._spread.counts)
        identity = torch.eye(len(self._factor), dtype=lengths.dtype, device=lengths.device)
        whitening, directions = whiten(self._factor, identity).contiguous(), self._means / lengths[:, None]
        return Head(self._spread.centre, whitening, directions.contiguous(), gains, offsets, lengths.new_tensor(power))

    def left_out(self, features: Tensor, labels: Tensor) -> Answers:
        """For examples in the sums whose class has two or more, each as if it had not been learnt."""
        examples = whiten(self._factor, features.double() - self._spread.centre)
        products = left_out_products(self._spread, examples, self._means, self._spread.counts, labels)
        return products.answers(self.settings.kind, self.settings.correction)
