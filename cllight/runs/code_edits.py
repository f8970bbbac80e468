"""A saved model accepts any edit of the user's code that leaves its answers as they were."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from cllight.errors import CllightError, require
from cllight.methods import Method
from cllight.methods.answers import as_when_scored, scores
from cllight.model import MASKED_LOGIT
from cllight.runs.code import Digests
from cllight.seeding import generator

PROBES = 4
TOLERANCE = 1e-3  # of the largest logit, since another machine rounds differently


class RememberCode(Callback):
    """Puts the code's digests in each checkpoint, and between tasks what the method makes of some fixed noise."""

    def __init__(self, digests: Digests) -> None:
        self.digests = digests

    def on_save_checkpoint(self, trainer: Trainer, method: Any, checkpoint: dict[str, Any]) -> None:
        if self.digests:
            rule_is_ready = method.history and not method.cursor.started
            checkpoint["user_code"] = {"digests": self.digests} | (_answers(method) if rule_is_ready else {})


@contextmanager
def unless_edited(refusal: str) -> Iterator[None]:
    """Around loading, where a state that no longer fits is the edit's fault. With no edit, ``refusal`` is empty."""
    try:
        yield
    except RuntimeError as error:
        if refusal:
            raise CllightError(refusal) from error
        raise


def require_same_answers(method: Method, saved: dict[str, Any], refusal: str) -> None:
    if not refusal:
        return
    recorded = saved.get("user_code", {})
    require("answers" in recorded, refusal)
    for name, now in _answers(method).items():
        before = recorded.get(name, now)  # before format 3, only the network's were kept
        largest = before.masked_fill(before <= MASKED_LOGIT / 2, 0).abs().max()
        require(now.shape == before.shape and torch.allclose(now, before, 0, TOLERANCE * float(largest)), refusal)


@torch.no_grad()
def _answers(method: Method) -> dict[str, Tensor]:
    example, last = method.stream.example, len(method.history) - 1
    noise = torch.randint(256, (PROBES, *example.shape[1:]), generator=generator("code edits"))
    inputs = (noise / 128 - 1 if example.is_floating_point() else noise).to(method.device, example.dtype)
    if inputs.ndim == 4:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    with as_when_scored(method), method.inference(last, "stored"):
        found = {
            "answers": method(inputs),
            "rule": scores(method, inputs, last if method.model.heads.separate else None),
        }
    return {name: logits.float().cpu() for name, logits in found.items()}
