"""Loss and accuracy on a set of examples."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics.functional.classification import multiclass_accuracy

from cllight.data.examples import Batch, Examples
from cllight.model.task_model import TaskModel


class Score(NamedTuple):
    loss: float
    accuracy: float  # in percent


@torch.no_grad()
def evaluate(model: TaskModel, examples: Examples, logits_of: Callable[[Batch], Tensor]) -> Score:
    """Call it under ``inference``. Ranks share each batch, so every example counts once."""
    losses, answers = [], []
    with model.passes(model.current._replace(plain=False)):
        for batch in model.batches(examples):
            logits = logits_of(batch)
            losses.append(model.loss(logits, batch.y) * len(logits))
            answers.append(logits.argmax(1))
    outputs = max(2, model.heads.unused.shape[1])
    share = multiclass_accuracy(torch.cat(answers), examples.labels, outputs, "micro", validate_args=False)
    correct = round(share.item() * len(examples))
    return Score(torch.stack(losses).sum().item() / len(examples), 100 * correct / len(examples))
