"""What a learner's logits mean: the factor that makes confidence equal accuracy, and how high a known class scores."""

import math

import torch
from torch import Tensor

from cllight.serving.stored import FEWEST_FOR_FAMILIARITY

# In units of the mean gap to the best logit. The lowest still leaves float32 probabilities in the logits' order.
LOWEST_SCALE, HIGHEST_SCALE = 1e-2, 1e4
BISECTIONS = 24


def calibrated_scale(logits: Tensor, labels: Tensor) -> float:
    """From logits for examples that were not learnt. Each class counts the same.

    The least cross-entropy would not do: a few hopeless examples, of a forgotten or a rare class, decide it.
    """
    weights = _class_balance(labels)
    examples = 1 / float(weights.square().sum())  # as many as would, with equal weights, say as much
    correct = examples * float(weights[logits.argmax(1) == labels].sum())
    accuracy = (correct + 0.5) / (examples + 1)  # Jeffreys' estimate: a few right answers do not prove certainty
    gaps = logits - logits.amax(1, keepdim=True)
    unit = -float(gaps.mean()) or 1.0
    low, high = LOWEST_SCALE / unit, HIGHEST_SCALE / unit
    for _ in range(BISECTIONS):
        scale = math.sqrt(low * high)
        confidence = float(weights @ (scale * gaps).softmax(1).amax(1).double())
        low, high = (low, scale) if confidence > accuracy else (scale, high)
    return scale


def familiarity(logits: Tensor, labels: Tensor) -> list[float]:
    """Percentiles 0 to 100 of the greatest logit, on examples that were not learnt. Empty where they are too few.

    Each class counts the same. No more than p percent of the examples lie below percentile p.
    """
    if len(labels) < FEWEST_FOR_FAMILIARITY:
        return []
    greatest, order = logits.amax(1).sort(stable=True)
    up_to = _class_balance(labels)[order].cumsum(0)
    shares = torch.arange(101, dtype=up_to.dtype, device=up_to.device) / 100 - 1e-12  # for rounding in the sum
    return greatest[torch.searchsorted(up_to, shares).clamp_max(len(labels) - 1)].tolist()


def _class_balance(labels: Tensor) -> Tensor:
    """Weights that sum to 1, and to the same for each class."""
    weights = 1 / labels.bincount()[labels].double()
    return weights / weights.sum()
