"""A whitened head's settings, chosen by leaving out each example of a sample in turn.

Every setting lies on a grid, and a step along it needs a clear gain. Rounding in the features therefore changes the
choice only where a gain is within that rounding of its threshold.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from cllight.heads.sums import Sums
from cllight.heads.whitened import TINY, Products, Settings, Spread, left_out_products, usual_settings, whiten

MOST_EXAMPLES, MOST_CLASSES, FEWEST_EXAMPLES = 768, 512, 10
LEAST_GAIN = 0.002  # in the Brier score, which runs from 0 to 2
SHARPNESS = (0.1, 50.0)  # the range of the softmax's factor, in units of the mean gap to the best score
REGULARISATIONS, WEIGHTS, CORRECTIONS = (1e-4, 10.0), (1e-3, 10.0), (1 / 16, 16.0)  # their ranges
# The whole correction would level the classes' true scores, but it magnifies a small class's false ones too.
CORRECTED_SHARE = 0.75


class Trial(NamedTuple):
    settings: Settings
    products: Products
    losses: Tensor  # of each example


class Judge:
    """Scores settings by the answers for some examples, each left out. Each class counts the same."""

    def __init__(self, spread: Spread, features: Tensor, labels: Tensor, classes: Tensor) -> None:
        self.spread, self.counts, self.labels = spread, spread.counts[classes], torch.searchsorted(classes, labels)
        self.centred = torch.cat([features.double() - spread.centre, spread.means[classes]])
        shares = 1 / labels.bincount()[labels].double()
        self.shares = shares / shares.sum()

    def trial(self, settings: Settings) -> Trial:
        """With the correction that suits these settings."""
        whitened = whiten(self.spread.factor(settings), self.centred)
        examples, means = whitened.split([len(self.labels), len(self.counts)])
        products = left_out_products(self.spread, examples, means, self.counts, self.labels)
        correction = _on_grid(CORRECTED_SHARE * self._noise_over_signal(products), CORRECTIONS, steps_a_decade=10)
        return self.scored(replace(settings, correction=correction), products)

    def scored(self, settings: Settings, products: Products) -> Trial:
        """By the Brier score at its best sharpness. A few wrong labels would decide a cross-entropy."""
        scores = products.answers(settings.kind, settings.correction).scores
        gaps = scores - scores.amax(1, keepdim=True)
        gaps /= -float(gaps.mean()) or 1.0

        def losses(log_sharpness: float) -> Tensor:
            chances = (math.exp(log_sharpness) * gaps).softmax(1)
            return chances.square().sum(1) - 2 * self._own(chances) + 1

        bounds = [math.log(limit) for limit in SHARPNESS]
        best = minimize_scalar(lambda at: float(self.shares @ losses(at)), bounds=bounds, options={"xatol": 0.01})
        return Trial(settings, products, losses(best.x))

    def prefers(self, new: Trial, old: Trial) -> bool:
        gains = old.losses - new.losses
        gain = self.shares @ gains
        standard_error = (self.shares * (gains - gain)).norm()
        return float(gain) > max(LEAST_GAIN, float(standard_error))

    def _noise_over_signal(self, products: Products) -> float:
        """An example's squared distance from its class's true mean, over that mean's squared length.

        It is estimated, not searched for: leaving an example out makes its own class the smaller, so a search would
        be rewarded for favouring small classes without limit.
        """
        signal, counts = self._own(products.crossed), self._own(products.counts)
        distances = products.example_squares[:, 0] - 2 * signal + self._own(products.mean_squares)
        noise = distances * counts / (counts + 1)
        return float(self.shares @ noise) / max(float(self.shares @ signal), TINY)

    def _own(self, by_class: Tensor) -> Tensor:
        return by_class.gather(1, self.labels[:, None])[:, 0]


def choose(
    sums: Sums, widths: Sequence[int], features: Tensor, labels: Tensor, regularisation: float | None = None
) -> Settings:
    """The sample's examples are in the sums, and the first of them are used. A given ``regularisation`` is kept.

    The first group of features weighs 1 and the others share a weight, since each trial costs a factorisation.
    """
    usual = usual_settings(widths)
    usual = replace(usual, regularisation=regularisation or usual.regularisation)
    rows, classes = subsample(sums.counts, labels)
    if len(rows) < FEWEST_EXAMPLES or len(classes) < 2:
        return usual
    judge = Judge(Spread(sums, widths), features[rows], labels[rows], classes)
    best, tried = judge.trial(usual), {(usual.regularisation, usual.weights)}
    moves = [_reweighted] * (len(widths) > 1) + [_regularised] * (not regularisation)
    for stride, move, direction in product((10, 10**0.5), moves, (-1, 1)):
        while True:
            settings = move(best.settings, stride**direction)
            if (settings.regularisation, settings.weights) in tried:
                break
            tried.add((settings.regularisation, settings.weights))
            if not judge.prefers(trial := judge.trial(settings), best):
                break
            best = trial
    linear = judge.scored(replace(best.settings, kind="linear"), best.products)
    return (linear if judge.prefers(linear, best) else best).settings


def _regularised(settings: Settings, factor: float) -> Settings:
    return replace(settings, regularisation=_on_grid(factor * settings.regularisation, REGULARISATIONS))


def _reweighted(settings: Settings, factor: float) -> Settings:
    first, *others = settings.weights
    return replace(settings, weights=(first, *(_on_grid(factor * weight, WEIGHTS) for weight in others)))


def _on_grid(value: float, limits: tuple[float, float], steps_a_decade: int = 2) -> float:
    step = round(steps_a_decade * math.log10(min(max(value, limits[0]), limits[1])))
    return float(f"{10 ** (step / steps_a_decade):.2g}")


def subsample(counts: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The rows to leave out, and the classes to choose between: if those are many, the first that the rows name."""
    rows, classes = (counts[labels] > 1).nonzero()[:, 0], torch.arange(len(counts), device=labels.device)
    if len(classes) > MOST_CLASSES:
        classes = labels.new_tensor(sorted([*dict.fromkeys(labels[rows].tolist())][:MOST_CLASSES]))
        rows = rows[torch.isin(labels[rows], classes)]
    return rows[:MOST_EXAMPLES], classes
