"""Methods that rehearse from a reservoir."""

from typing import Any, Literal

import torch
from lightning.pytorch import Callback
from torch import Tensor

from cllight.callbacks.probes import FillReservoir
from cllight.data.examples import Batch
from cllight.data.stream import TaskStream
from cllight.errors import require_non_negative, require_positive
from cllight.memory.replay import Reservoir
from cllight.methods.base import Method
from cllight.networks import CNN, MLP


def logit_loss(weight: float, logits: Tensor, stored: Tensor, hidden: Tensor) -> Tensor:
    """The weighted mean squared error over the outputs that each example's task can see."""
    return weight * (logits - stored).square().sum() / (~hidden).sum()


class Rehearsing(Method):
    """Keeps a reservoir, to which each example is offered once.

    Args:
        memory_size: Examples in the reservoir.
        write: ``during`` a task's first epoch, as ER and DER++ were published, or ``after`` the task. Then the whole
            reservoir serves the old tasks, and its logits are those of the trained network. ``evenly`` is ``after``
            with the same room for each class; a learner always uses it, so that a rare class is kept.
    """

    mixes_tasks = True

    def __init__(
        self, memory_size: int = 200, write: Literal["during", "after", "evenly"] = "during", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_positive(memory_size=memory_size)
        self.reservoir, self.write = Reservoir(memory_size), write

    def stored_examples(self) -> int:
        return len(self.reservoir)

    def step_is_static(self) -> bool:
        return self.cursor.epoch > 0 or self.write != "during"

    def accept(self, stream: TaskStream) -> None:
        self.write = "evenly" if stream.balances_classes else self.write

    def configure_callbacks(self) -> list[Callback]:
        return [] if self.write == "during" else [FillReservoir(self.reservoir, evenly=self.write == "evenly")]

    def recall(self, count: int) -> tuple[Tensor, Batch]:
        """Random slots of the reservoir, and their examples."""
        slots = self.reservoir.draw(count)
        return slots, self.stream.augmented(self.reservoir[slots])

    def with_recalled(self, batch: Batch) -> Batch:
        return batch.join(self.recall(len(batch.y))[1]) if len(self.reservoir) else batch

    def remember(self, batch: Batch, logits: Tensor | None = None) -> None:
        if self.cursor.epoch == 0 and self.write == "during":
            self.reservoir.offer(batch, logits)


class ER(Rehearsing):
    """Experience replay (Chaudhry et al., 2019): join each batch with as many examples from the reservoir."""

    static_step = True

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        terms = super().loss(self.with_recalled(batch))
        self.remember(batch)
        return terms


class DERPlusPlus(Rehearsing):
    """DER++ (Buzzega et al., 2020): match the stored logits of one memory batch and the labels of another.

    Args:
        alpha: The weight of the logits' mean squared error.
        beta: The weight of the labels' cross-entropy.
    """

    static_step = True
    too_high = "--model.alpha or --model.lr"

    def __init__(self, alpha: float = 0.1, beta: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_non_negative(alpha=alpha, beta=beta)
        self.alpha, self.beta = alpha, beta

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        count, held = len(batch.y), len(self.reservoir)
        if not held:
            logits, rehearsal = self.logits(batch), {}
        else:
            matched, labelled = self.reservoir.draw(count), self.reservoir.draw(count)
            if held < 2 * count and self._deterministic():
                # The two batches overlap, so one pass over the whole reservoir is less work.
                logits, old = self.logits(batch.join(self.reservoir.everything())).split([count, held])
                first, second = old[matched], old[labelled]
            else:
                recalled = self.stream.augmented(self.reservoir[torch.cat([matched, labelled])])
                logits, first, second = self.logits(batch.join(recalled)).split([count, len(matched), len(labelled)])
            stored, tasks = self.reservoir.logits[matched], self.reservoir.task[matched]
            rehearsal = {
                "logits": logit_loss(self.alpha, first, stored, self.hidden[tasks]),
                "labels": self.beta * self.task_loss(second, self.reservoir.y[labelled]),
            }
        self.remember(batch, logits)
        return {"task": self.task_loss(logits, batch.y)} | rehearsal

    def _deterministic(self) -> bool:
        """Whether an example's logits are the same each time it appears in a step."""
        return isinstance(self.net.body, MLP | CNN) and not self.stream.crop_padding and not self.stream.flip
