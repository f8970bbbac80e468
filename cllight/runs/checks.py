"""Refuse what cannot work, in one line."""

import argparse
import difflib
import re
from collections.abc import Iterable
from typing import Any

from cllight.errors import CllightError, require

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
SCAFFOLDING = (
    "Parser key", "Does not validate", "Subtypes:", "Errors:", "Problem with", "Given value", "Expected a path",
    "Expected a <class 'NoneType'>",
)  # fmt: skip
PRECISIONS = (None, 32, "32", "32-true", 64, "64", "64-true", "bf16-mixed")


def check_trainer(settings: Any) -> None:
    for name, (allowed, advice) in REFUSED.items():
        require(settings[name] == allowed, f"--trainer.{name} cannot be set: {advice}")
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


def one_line(error: argparse.ArgumentError, options: Iterable[str]) -> CllightError:
    """jsonargparse explains a bad value with a tree of every type it tried. Keep the path and the leaf."""
    text = str(error)
    unknown = re.search(r"""Option '(.+?)' is not accepted|unrecognized arguments: (\S+)|accept option '(.+?)'""", text)
    if unknown:
        name = next(filter(None, unknown.groups()))
        owners = re.findall(r"class_path '(.+?)'", text[: unknown.start()])
        leaf = name.partition("=")[0].rpartition(".")[2]
        close = difflib.get_close_matches(leaf, set(options) - {leaf}, n=1)
        where = f" for {owners[-1]}" if owners else ""
        return CllightError(f"unknown option {name}{where}" + (f"; did you mean {close[0]}?" if close else ""))
    path = ".".join(re.findall(r'Parser key "(.+?)"', text))
    lines = [line.strip(" -") for line in text.splitlines()]
    causes = [line for line in lines if line and not line.startswith(SCAFFOLDING)] or lines
    cause = re.sub(r"<class '(.+?)'>|typing\.", r"\1", " ".join(dict.fromkeys(causes)))
    return CllightError(f"{path}: {cause}" if path else cause)
