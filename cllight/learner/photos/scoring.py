"""Answers for the photos that a learner holds, none of which owes anything to having learnt that photo."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from cllight.data.sample import SAMPLE, in_turns
from cllight.heads import scoring
from cllight.heads.sums import Sums
from cllight.heads.whitened import Settings, Solved
from cllight.learner.photos.holdings import Holdings
from cllight.learner.scorecard import Answers

BATCH = 256


class Roll:
    """The kept photos of the learner's classes, in the order of their hashes. Methods deal in places on the roll."""

    def __init__(self, holdings: Holdings, tasks: Sequence[str]) -> None:
        self.holdings, self.task_count = holdings, len(tasks)
        outputs, numbers = holdings.outputs, {name: number for number, name in enumerate(tasks)}
        rows = sorted(
            (key, outputs[photo.label], numbers[photo.task], photo.role == "train")
            for key, photo in holdings.photos.items()
            if photo.kept and photo.role != "copy" and photo.label in outputs
        )
        self.keys, self.labels, self.tasks, trained = torch.tensor(rows, dtype=torch.long).view(-1, 4).T.contiguous()
        self.trained = trained.bool()
        self.can_leave_out = self.trained & (self.sums.counts[self.labels] > 1)
        self.task_classes = self.tasks * len(outputs) + self.labels

    @cached_property
    def sums(self) -> Sums:
        return self.holdings.sums()

    def features(self, places: Tensor) -> Tensor:
        if not len(places):
            return torch.empty(0, self.holdings.width)
        return self.holdings.shelf.features(self.keys[places].tolist())

    def to_choose_by(self) -> Tensor:
        """Training photos only, shared evenly between the classes."""
        places = self.can_leave_out.nonzero()[:, 0]
        return places[in_turns(self.labels[places])][:SAMPLE]

    def scored(self) -> Tensor:
        """Those that give each class its score, in an order that is even between the classes."""
        return self._scored(self.labels)

    def scored_by_task(self, most: int | None = None) -> list[Tensor]:
        """The same for each task's own photos. The tasks share ``most`` evenly, and each gets one at least."""
        places = self._scored(self.task_classes)
        places = places[in_turns(self.tasks[places])][: most and max(most, self.task_count)]
        return [places[self.tasks[places] == task] for task in range(self.task_count)]

    def _scored(self, groups: Tensor) -> Tensor:
        """Where the user gave test photos of a group, they alone are its score."""
        tested = torch.isin(groups, groups[~self.trained])
        places = torch.where(tested, ~self.trained, self.can_leave_out).nonzero()[:, 0]
        return places[in_turns(groups[places])]


class Scorer:
    def __init__(self, roll: Roll, widths: Sequence[int], settings: Settings) -> None:
        self.roll, self.solved = roll, Solved(roll.sums, widths, settings)

    def answers(self, places: Tensor) -> Iterator[tuple[Tensor, scoring.Answers]]:
        """Batches of places, each with its answers. A training photo is answered as if it had been left out."""
        roll = self.roll
        for trained in (True, False):
            chosen = places[roll.trained[places] == trained]
            chosen = chosen[roll.labels[chosen].argsort(stable=True)]  # a batch of few classes costs less
            for batch in chosen.split(BATCH) if len(chosen) else ():
                features = roll.features(batch).double()
                if trained:
                    yield batch, self.solved.left_out(features, roll.labels[batch])
                else:
                    yield batch, self.solved.head.answers(features)

    def tally(self, groups: Sequence[Tensor]) -> list[Answers]:
        """True and predicted classes for each group of places."""
        predicted = torch.full_like(self.roll.labels, -1)
        for batch, answers in self.answers(torch.cat(list(groups)).unique()):
            predicted[batch] = answers.scores.argmax(1)
        return [Answers(self.roll.labels[places], predicted[places]) for places in groups]
