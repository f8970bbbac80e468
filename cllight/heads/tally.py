"""A whitened head's settings, chosen over many tasks when only the newest one's examples can be left out."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cllight.heads.choosing import LEAST_GAIN, Judge, subsample
from cllight.heads.sums import Sums
from cllight.heads.whitened import Settings, Spread, usual_settings
from cllight.memory.base import Memory

# The regularisation of the first group of features, and of the others. A saved tally has a row for each, in order.
PENALTIES = [(first, others) for first in (0.1, 0.01, 1.0) for others in (1.0, 0.01, 0.1, 10.0)]


class Tally(Memory):
    """Each candidate's left-out loss, summed over all tasks, so that a small or easy one cannot overrule the rest."""

    losses: Tensor
    corrections: Tensor  # summed likewise
    examples: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        losses, corrections = (torch.zeros(len(PENALTIES), dtype=torch.float64) for _ in range(2))
        super().__init__(losses=losses, corrections=corrections, examples=torch.tensor(0))
        self.widths = widths
        self.candidates = [
            Settings("cosine", (1.0,) + (first / others,) * (len(widths) - 1), first, 1.0)
            for first, others in PENALTIES
        ]

    def add(self, sums: Sums, features: Tensor, labels: Tensor) -> None:
        """The examples are in the sums, and the first of them are used."""
        rows, classes = subsample(sums.counts, labels)
        if not len(rows) or len(classes) < 2:
            return
        judge = Judge(Spread(sums, self.widths), features[rows], labels[rows], classes)
        for place, candidate in enumerate(self.candidates):
            trial = judge.trial(candidate)
            self.losses[place] += len(rows) * (judge.shares @ trial.losses)
            self.corrections[place] += len(rows) * trial.settings.correction
        self.examples += len(rows)

    def best(self) -> Settings:
        """The first candidate is the usual one, which another must beat clearly."""
        if not self.examples:
            return usual_settings(self.widths)
        gains = (self.losses[0] - self.losses) / self.examples
        place = int(gains.argmax()) if gains.max() > LEAST_GAIN else 0
        return replace(self.candidates[place], correction=float(self.corrections[place] / self.examples))
