"""What all closed-form heads share."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cllight.data import Stream
from cllight.data.examples import Batch, Examples
from cllight.data.sample import Sample
from cllight.engine.phases import Phase, Solve
from cllight.errors import require
from cllight.memory import ClassMap
from cllight.methods.base import Method
from cllight.methods.closed_form.leave_one_out import LeftOut
from cllight.model import MASKED_LOGIT
from cllight.networks.backbone import Backbone

CALIBRATION_EXAMPLES, FEWEST_TO_CHOOSE = 2048, 10
SCALES = torch.logspace(-2, 3, 41)
LEFT_OUT_BATCH = 256
Labelled = tuple[Tensor, Tensor]  # features and labels


class ClosedForm(Method):
    """A head that follows from sums over the features. It takes no step, and can leave out any example it learnt."""

    keeps_classes_apart = False  # whether no sum is shared, so that classes leave, merge and recur exactly
    adapts_first = False  # whether the backbone trains on the first task, before anything is summed

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # The head is fitted on the stored statistics.
        self.model_settings = self.model_settings._replace(batch_statistics=False)

    def accept(self, stream: Stream) -> None:
        recipes = {f"model.{name}": value for name, value in asdict(self.step_recipe).items()}
        recipes |= {f"data.{name}": getattr(stream, name) for name in ("mixup", "crop_scale", "colour_jitter")}
        for option, value in recipes.items():
            problem = f"a closed-form head takes no training step, so --{option} would have no effect"
            require(self.adapts_first or not value, problem)

    def fit_head(self) -> None:
        """Add the task to the sums, solve the head, and put its ``score_scale`` in ``measurements``."""
        raise NotImplementedError

    @property
    def counts(self) -> Tensor:
        """How many examples of each class are in the sums."""
        raise NotImplementedError

    def present_left_out(self) -> LeftOut:
        """The present head's scores for its own training examples, each as if it had not been learnt."""
        raise NotImplementedError

    def prepare_change(self, classes: ClassMap, sample: Sample, leaving: Tensor) -> None:
        """Before a learner's classes change, take the ``leaving`` examples of its ``sample`` out of the sums."""
        raise NotImplementedError

    def solve_again(self) -> None:
        """After they have changed."""
        raise NotImplementedError

    def phases(self) -> list[Phase]:
        return [Solve(self.fit_head)]

    def on_task_start(self) -> None:
        body = self.net.body
        if isinstance(body, Backbone) and not body.frozen and not self.adapts_first:
            require(
                body.adapter is None,
                "a closed-form head trains no network, so an adapter has no effect: leave it out, or choose "
                "ranpac_adapter or best_adapter",
            )
            problem = "a closed-form head trains no network, so unfrozen_blocks has no effect"
            # A run that began so is right as far as it goes, and must be able to go on.
            require(self.history, f"{problem}: leave it at 0, or choose a method that trains, such as er")
            self.notify(problem)
        elif not isinstance(body, Backbone):
            self.notify("a closed-form head trains no network, so this one stays as it was initialised")

    @property
    def chosen(self) -> dict[str, Any]:
        """The measurements of the task that was solved last."""
        return self.measurements if "score_scale" in self.measurements else self.history[-1]["measurements"]

    def can_leave_out(self, labels: Tensor) -> Tensor:
        return self.counts[labels] > 1

    def left_out_logits(self) -> Callable[[Batch], Tensor]:
        """Like ``logits``, for examples that are in the sums."""
        scale, scores = self.chosen["score_scale"], self.present_left_out()

        def logits(batch: Batch) -> Tensor:
            found = scale * scores(self._features(batch.x), batch.y)
            return self.restrict(found.masked_fill(self.counts == 0, MASKED_LOGIT).to(self.net.gain.dtype), batch.task)

        return logits

    def _labelled(self, examples: Examples) -> Labelled:
        batches = self.model.batches(examples)
        return torch.cat([self._features(batch.x) for batch in batches]), examples.labels

    def _features(self, x: Tensor) -> Tensor:
        with self.inference(self.cursor.task):
            return self.features(x).double()


def best_scale(scores: Tensor, labels: Tensor) -> tuple[float, float]:
    """The factor on the scores that gives the least cross-entropy, and that loss.

    The labels are smoothed a little, or a perfectly separated sample would claim certainty.
    """
    scales = SCALES.to(scores) / (scores - scores.mean(1, keepdim=True)).square().mean().sqrt().clamp_min(1e-12)
    losses = torch.stack(
        [F.cross_entropy(scale * scores, labels, label_smoothing=1 / (len(labels) + 2)) for scale in scales]
    )
    return float(scales[losses.argmin()]), float(losses.min())
