"""A saved model accepts any edit of the user's code that leaves its answers as they were."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, Trainer

from cllight.errors import CllightError
from cllight.methods.same_answers import answers_to_noise
from cllight.runs.code import Digests


class RememberCode(Callback):
    """Puts the code's digests in each checkpoint, and between tasks what the method makes of some fixed noise."""

    def __init__(self, digests: Digests) -> None:
        self.digests = digests

    def on_save_checkpoint(self, trainer: Trainer, method: Any, checkpoint: dict[str, Any]) -> None:
        if self.digests:
            rule_is_ready = method.history and not method.cursor.started
            checkpoint["user_code"] = {"digests": self.digests} | (answers_to_noise(method) if rule_is_ready else {})


@contextmanager
def unless_edited(refusal: str) -> Iterator[None]:
    """Around loading, where a state that no longer fits is the edit's fault. With no edit, ``refusal`` is empty."""
    try:
        yield
    except RuntimeError as error:
        if refusal:
            raise CllightError(refusal) from error
        raise
