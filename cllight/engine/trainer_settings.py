"""Which of a Trainer's settings one fit over many tasks can honour, from the command line or in a script."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, Timer

from cllight import internals
from cllight.errors import require

EPOCHS = "one fit covers every task, so use --model.epochs and --data.first_tasks"
REFUSED = {
    "max_epochs": (-1, EPOCHS),
    "min_epochs": (None, EPOCHS),
    "max_steps": (-1, EPOCHS),
    "min_steps": (None, EPOCHS),
    "accumulate_grad_batches": (1, "use a larger --data.batch_size"),
    "gradient_clip_val": (None, "use --model.clip_norm, which acts after any projection"),
    "gradient_clip_algorithm": (None, "use --model.clip_norm, which acts after any projection"),
    "overfit_batches": (0, "use --trainer.limit_train_batches"),
    "val_check_interval": (None, "validation runs after each epoch"),
    "check_val_every_n_epoch": (1, "validation runs after each epoch"),
    "limit_val_batches": (None, "use --data.validation"),
    "limit_test_batches": (None, "every test image is scored"),
    "sync_batchnorm": (False, "batch norm is always exact across ranks"),
    "use_distributed_sampler": (False, "ranks share each batch themselves"),
    "reload_dataloaders_every_n_epochs": (1, "each epoch needs its own order"),
    "barebones": (False, "use --trainer.logger false and --trainer.enable_progress_bar false"),
}
PRECISIONS = (None, 32, "32", "32-true", 64, "64", "64-true", "bf16-mixed")
REFUSED_CALLBACKS = {
    EarlyStopping: "would end the whole sequence, not a task: use --model.schedule plateau, with --model.patience",
    Timer: "keeps its clock in the checkpoint, so the run could never go on: use cllight fit's --trainer.max_time",
}
GRADIENT_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad")
LIGHTNINGS_EPOCHS = 1000  # what it makes of max_epochs=None


def check_settings(settings: Mapping[str, Any]) -> None:
    """``settings`` has the Trainer's arguments."""
    for name, (allowed, advice) in REFUSED.items():
        require(settings.get(name, allowed) == allowed, f"--trainer.{name} cannot be set: {advice}")
    strategy = str(settings["strategy"]).lower()
    plain = strategy == "auto" or (
        ("ddp" in strategy or "single" in strategy) and not re.search("spawn|fork|notebook", strategy)
    )
    require(plain, f"--trainer.strategy {settings['strategy']} is not supported: use ddp")
    precision = settings["precision"]
    require(
        precision in PRECISIONS, f"--trainer.precision {precision} is not supported: use 32-true, 64-true or bf16-mixed"
    )
    require(settings["limit_train_batches"] != 0, "--trainer.limit_train_batches must be above 0")


def check_callbacks(callbacks: Iterable[Callback]) -> None:
    for callback in callbacks:
        name = type(callback).__name__
        for kind, reason in REFUSED_CALLBACKS.items():
            require(not isinstance(callback, kind), f"{name} {reason}")
        for hook in GRADIENT_HOOKS:
            require(
                getattr(type(callback), hook) is getattr(Callback, hook),
                f"{name}.{hook} would never be called; a method sees each gradient in its constrain stage",
            )


def adapt(trainer: Any) -> None:
    """Refuse what a finished ``Trainer`` was asked for and cannot do, and set what the loop needs of it."""
    assert isinstance(trainer, Trainer)
    check_callbacks(trainer.callbacks)  # type: ignore[attr-defined]
    require(
        trainer.strategy.root_device.type in ("cpu", "cuda"),
        f"{trainer.strategy.root_device.type} is not supported: give the Trainer accelerator='cpu' or 'cuda'",
    )
    trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
    if not trainer.fast_dev_run:  # type: ignore[attr-defined]
        check_settings(_arguments_of(trainer))
        trainer.fit_loop.max_epochs = -1


def _arguments_of(trainer: Any) -> dict[str, Any]:
    unchanged = (
        "max_steps", "min_steps", "accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm",
        "overfit_batches", "check_val_every_n_epoch", "barebones", "precision", "limit_train_batches",
    )  # fmt: skip
    arguments = {name: getattr(trainer, name) for name in unchanged}
    for name in ("val_check_interval", "limit_val_batches", "limit_test_batches"):
        share = getattr(trainer, name)
        arguments[name] = None if isinstance(share, float) and share == 1 else share
    return arguments | {
        "max_epochs": -1 if trainer.max_epochs in (None, LIGHTNINGS_EPOCHS) else trainer.max_epochs,
        "min_epochs": trainer.min_epochs or None,
        "sync_batchnorm": internals.synchronises_batch_norm(trainer),
        "strategy": f"{type(trainer.strategy).__name__} {internals.start_method(trainer)}".strip(),
    }
