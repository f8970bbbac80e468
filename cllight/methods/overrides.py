"""Refuse a method whose overrides would be ignored, or would stop the loop, as soon as its class is made."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from cllight.engine.trainer_settings import GRADIENT_HOOKS
from cllight.errors import CllightError, require

NEVER_CALLED = {
    "training_step": "override loss(batch)",
    **dict.fromkeys(("validation_step", "on_validation_epoch_end"), "override validate(), or use on_train_epoch_end"),
    **dict.fromkeys(("backward", "configure_gradient_clipping", *GRADIENT_HOOKS), "override constrain(gradient)"),
    **dict.fromkeys(("optimizer_step", "optimizer_zero_grad"), "override update(gradient)"),
    "lr_scheduler_step": "return a torch scheduler from configure_optimizers",
    **dict.fromkeys(("train_dataloader", "val_dataloader"), "override training_examples()"),
}
OTHER_LIBRARIES_HOOKS = ("observe", "begin_task", "end_task", "after_task", "before_training_exp", "after_training_exp")
# The loop runs through these.
MUST_CALL_BASE = (
    "setup", "on_fit_start", "on_train_epoch_start", "on_train_epoch_end", "on_save_checkpoint", "on_load_checkpoint",
    "get_extra_state", "set_extra_state", "prepare_phase",
)  # fmt: skip


def check_overrides(method: type) -> None:
    own = vars(method)
    for hook, advice in NEVER_CALLED.items():
        require(hook not in own, f"{method.__name__}.{hook} cannot be used in a method: {advice}")
    for hook in MUST_CALL_BASE:
        calls_base = hook not in own or hook in inspect.unwrap(own[hook]).__code__.co_names
        require(calls_base, f"{method.__name__}.{hook} must call super().{hook}")
    functions = {name: value for name, value in own.items() if inspect.isfunction(value)}
    called = {name for function in functions.values() for name in function.__code__.co_names}
    for name in functions.keys() - called:
        looks_like_hook = name.startswith(("on_task", "on_epoch")) or name in OTHER_LIBRARIES_HOOKS
        inherited = any(hasattr(base, name) for base in method.__bases__)
        hooks = "the hooks are loss, on_task_start and on_task_end, among others"
        require(inherited or not looks_like_hook, f"{method.__name__}.{name} would never be called; {hooks}")


def check_attributes(method: nn.Module, base: type, expected: Mapping[str, Any]) -> None:
    """Refuse an attribute that has taken the place of one of ``base``'s functions, or of what ``expected`` holds."""
    own = (vars(method).keys() | dict(method.named_children()).keys()) - {"configure_optimizers"}
    taken = [name for name in own if inspect.isfunction(vars(base).get(name))]
    taken += [name for name, value in expected.items() if getattr(method, name, None) is not value]
    if taken:
        raise CllightError(f"self.{taken[0]} belongs to cllight; give your attribute another name")
