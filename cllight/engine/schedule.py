"""Where a run stands, and when a task's rate falls or its training ends."""

import math
from dataclasses import dataclass
from typing import Literal

from cllight.errors import require, require_non_negative, require_positive


@dataclass
class Cursor:
    seed: int
    task: int = 0
    step: int = 0  # over the whole run; the fields below start again with each task
    epoch: int = 0
    task_steps: int = 0
    rate: float = 1.0  # the learning rate, as a share of its starting value
    best_loss: float = math.inf
    stale_epochs: int = 0
    stored_examples: int = 0
    train_seconds: float = 0.0
    boundary_seconds: float = 0.0

    def next_task(self) -> "Cursor":
        return Cursor(self.seed, self.task + 1, self.step)


@dataclass(frozen=True)
class Schedule:
    """Lightning's plateau scheduler steps after the checkpoint is saved, which would break exact resumption."""

    kind: Literal["constant", "cosine", "plateau"]
    epochs: int
    lr: float
    patience: int
    lr_divisor: float
    min_lr: float

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs, lr=self.lr, patience=self.patience)
        require_non_negative(min_lr=self.min_lr)
        require(self.lr_divisor > 1, f"lr_divisor must be above 1, not {self.lr_divisor}")

    def advance(self, cursor: Cursor, validation_loss: float) -> bool:
        """Move the cursor past a finished epoch, and say whether the task is over."""
        cursor.epoch += 1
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
