"""What a method makes of some fixed noise, by which a checkpoint can tell that an edit has changed its meaning."""

from typing import Any

import torch
from torch import Tensor

from cllight.errors import require
from cllight.methods.answers import as_when_scored, scores
from cllight.model import MASKED_LOGIT
from cllight.seeding import generator

PROBES = 4
TOLERANCE = 1e-3  # of the largest logit, since another machine rounds differently


def require_same_answers(method: Any, saved: dict[str, Any], refusal: str) -> None:
    if not refusal:
        return
    recorded = saved.get("user_code", {})
    require("answers" in recorded, refusal)
    for name, now in answers_to_noise(method).items():
        before = recorded.get(name, now)  # the rule's may not have been kept
        largest = before.masked_fill(before <= MASKED_LOGIT / 2, 0).abs().max()
        require(now.shape == before.shape and torch.allclose(now, before, 0, TOLERANCE * float(largest)), refusal)


@torch.no_grad()
def answers_to_noise(method: Any) -> dict[str, Tensor]:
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
