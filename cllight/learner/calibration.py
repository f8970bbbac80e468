"""The one factor on a learner's logits that makes its mean confidence equal its accuracy."""

import math

from torch import Tensor

# In units of the mean gap to the best logit. The lowest still leaves float32 probabilities in the logits' order.
LOWEST_SCALE, HIGHEST_SCALE = 1e-2, 1e4
BISECTIONS = 24


def calibrated_scale(logits: Tensor, labels: Tensor) -> float:
    """From logits for examples that were not learnt. Each class counts the same.

    The least cross-entropy would not do: a few hopeless examples, of a forgotten or a rare class, decide it.
    """
    weights = 1 / labels.bincount()[labels].double()
    weights /= weights.sum()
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
