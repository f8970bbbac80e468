"""A learner cannot begin again, so it accepts any edit of the user's code that leaves its answers as they were."""

from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from cllight.errors import CllightError
from cllight.runs.code import differing, files_of
from cllight.runs.fit import Fit
from cllight.seeding import generator

if TYPE_CHECKING:
    from cllight.methods import Method

PROBES = 4
TOLERANCE = 1e-3  # of the largest logit, since another machine rounds differently


class RememberCode(Callback):
    """Puts the code's digests, and what the network makes of some fixed noise, in each checkpoint."""

    def __init__(self, fit: Fit) -> None:
        self.digests = fit.code.digests

    def on_save_checkpoint(self, trainer: Trainer, method: Any, checkpoint: dict[str, Any]) -> None:
        if self.digests and not method.cursor.started:
            checkpoint["user_code"] = {"digests": self.digests, "answers": _answers(method)}


def edited_files(fit: Fit, saved: dict[str, Any]) -> str:
    """Empty if there are none, or if the learner is from before code was recorded."""
    return files_of(differing(saved["user_code"]["digests"], fit.code.digests)) if "user_code" in saved else ""


def load_saved_state(fit: Fit, saved: dict[str, Any], device: torch.device) -> None:
    """Into ``fit.model``, which is built. Refuses if an edit has changed what that state means."""
    edited = edited_files(fit, saved)
    refusal = CllightError(
        f"an edit of {edited} has changed this learner's answers, and it cannot learn its old tasks again: "
        "put the code back as it was, and give the new version to a new learner"
    )
    try:
        fit.model.restore(saved, device)
    except RuntimeError as error:
        if edited:
            raise refusal from error
        raise
    if edited:
        before, now = saved["user_code"]["answers"], _answers(fit.model)
        if now.shape != before.shape or not (now - before).abs().max() <= TOLERANCE * before.abs().max():
            raise refusal


@torch.no_grad()
def _answers(method: "Method") -> Tensor:
    example = method.stream.example
    noise = torch.randint(256, (PROBES, *example.shape[1:]), generator=generator("code edits"))
    inputs = (noise / 128 - 1 if example.is_floating_point() else noise).to(method.device, example.dtype)
    if inputs.ndim == 4:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    with method.inference(method.cursor.task - 1):
        return method(inputs).float().cpu()
