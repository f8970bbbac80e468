"""When a phase's rate falls or its training ends."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from cllight.cursor import Cursor
from cllight.errors import require, require_non_negative, require_positive

ScheduleKind = Literal["constant", "cosine", "plateau"] | Callable[[Optimizer], LRScheduler]


@dataclass(frozen=True)
class Schedule:
    """``plateau`` is cllight's own: unlike torch's, it also ends the phase, and the best weights are then restored."""

    kind: ScheduleKind
    epochs: int
    lr: float
    patience: int
    lr_divisor: float
    min_lr: float

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs, lr=self.lr, patience=self.patience)
        require_non_negative(min_lr=self.min_lr)
        require(self.lr_divisor > 1, f"lr_divisor must be above 1, not {self.lr_divisor}")
        known = callable(self.kind) or self.kind in ("constant", "cosine", "plateau")
        require(known, f"schedule must be constant, cosine, plateau or a torch scheduler, not {self.kind}")

    def advance(self, cursor: Cursor, validation_loss: float) -> bool:
        """Move the cursor past a finished epoch, and say whether the phase is over."""
        cursor.epoch += 1
        cursor.task_epochs += 1
        if self.kind == "cosine":
            cursor.rate = (1 + math.cos(math.pi * cursor.epoch / self.epochs)) / 2
        elif self.kind == "plateau":
            if validation_loss < cursor.best_loss:
                cursor.best_loss, cursor.stale_epochs = validation_loss, 0
            else:
                cursor.stale_epochs += 1
            if cursor.stale_epochs == self.patience:
                cursor.rate, cursor.stale_epochs = cursor.rate / self.lr_divisor, 0
                if self.lr * cursor.rate < self.min_lr:
                    return True
        return cursor.epoch >= self.epochs
