"""LightningCLI, with a run folder around it."""

import argparse
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar, Timer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from cllight import methods, stopping
from cllight.data import Stream, TaskStream
from cllight.distributed import disconnect_at_exit, world_size
from cllight.engine.checkpoint_file import load_checkpoint
from cllight.engine.trainer_settings import check_callbacks, check_settings
from cllight.errors import CllightError, StoppedError, require
from cllight.internals import leave_signals_alone
from cllight.networks.timm_body import continue_from, timm_parts
from cllight.runs import process
from cllight.runs.checkpoint import AtomicCheckpointIO
from cllight.runs.code import UserCode
from cllight.runs.code_edits import RememberCode
from cllight.runs.config_files import with_packaged_configs
from cllight.runs.continuing import keep_earlier_default, require_restartable, require_same_run
from cllight.runs.devices import choose_accelerator, is_one_device, lone_environment
from cllight.runs.early_stop import StopEarly
from cllight.runs.events import RunLogger
from cllight.runs.folder import Code, RunFolder
from cllight.runs.identity import Identity, acting_callbacks
from cllight.runs.nulls import with_deep_nulls
from cllight.runs.option_errors import one_line
from cllight.runs.progress import TaskProgress
from cllight.runs.ranks import RanksAgree
from cllight.runs.reports import Reports
from cllight.runs.saving import SaveRun
from cllight.runs.streams import names_a_stream, require_division_heeded, stream_arguments

RESTART = "--restart"
TRAINER_DEFAULTS = {
    "max_epochs": -1,
    "reload_dataloaders_every_n_epochs": 1,
    "use_distributed_sampler": False,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 1,
    "devices": 1,
    "enable_model_summary": False,
}


class Command(NamedTuple):
    """What the commands that train differ in."""

    name: str
    default_method: str
    stream: type[Stream]


FIT = Command("fit", "cllight.methods.Finetune", TaskStream)


class Fit(LightningCLI):
    """Parses the arguments and builds everything; ``run`` then trains."""

    @process.own_settings()
    def __init__(self, arguments: Sequence[str], command: Command = FIT) -> None:
        self.command, self.restart = command, command is FIT and RESTART in arguments
        # Not one of the parser's options, or config.yaml would restart the run each time it was used.
        arguments = [word for word in arguments if word != RESTART or not self.restart]
        if command is FIT:  # a learner's Python API runs in its caller's process
            process.tune()
        try:
            self.arguments = with_packaged_configs(arguments)
            self.has_own_stream = command is FIT and names_a_stream(self.arguments)
            super().__init__(
                methods.Method,
                self.command.stream,
                subclass_mode_model=True,
                subclass_mode_data=self.has_own_stream,
                save_config_callback=None,
                trainer_defaults=TRAINER_DEFAULTS,
                seed_everything_default=0,
                parser_kwargs={
                    "prog": f"cllight {command.name}",
                    "description": f"Learn a sequence of tasks. fit {RESTART} throws the run away first.",
                    "exit_on_error": False,
                },
                args=with_deep_nulls(self.arguments),
                run=False,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )
        except (argparse.ArgumentError, ValueError) as error:
            raise one_line(error, self.command.stream) from error
        except (MisconfigurationException, yaml.YAMLError) as error:
            raise CllightError(str(error)) from error

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.set_defaults({"model": {"class_path": self.command.default_method}})
        if self.has_own_stream:
            parser.set_defaults({"data": {"class_path": "cllight.data.TaskStream"}})
        if self.command.stream is TaskStream:
            parser.add_argument(
                "--keep_each_task", type=bool, default=False, help="Keep the model after task N as after-task-N.ckpt."
            )

    def before_instantiate_classes(self) -> None:
        check_settings(self.config["trainer"])
        data, seed = stream_arguments(self.config), self.config["seed_everything"]
        require_division_heeded(self.arguments, data)
        if data.get("order_seed") == "run" and seed is not False:
            data["order_seed"] = seed  # so that config.yaml and the checkpoint say which order it was
        if self.command is FIT and self.config["trainer"]["default_root_dir"] and not self.restart:
            keep_earlier_default(self.folder, self.config["model"])

    @cached_property
    def settings(self) -> dict[str, Any]:
        return yaml.safe_load(self.dump())

    @cached_property
    def identity(self) -> Identity:
        return Identity.of(self.settings, self.command.stream)

    @cached_property
    def code(self) -> UserCode:
        return UserCode([self.settings["model"], self.settings["data"] if self.has_own_stream else None])

    @cached_property
    def callback_code(self) -> UserCode:
        return UserCode(acting_callbacks(self.settings))

    @property
    def code_record(self) -> Code:
        return {"model": self.code.digests, "callbacks": self.callback_code.digests}

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.config["trainer"]["default_root_dir"] or self.default_folder()))

    def default_folder(self) -> Path:
        return Path("logs", self.identity.folder_name())

    def dump(self) -> str:
        return self.parser.dump(self.config, skip_unset=False, skip_validation=True)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        """Add what a run needs. A user's list of callbacks or plugins would replace a default one."""
        settings = self.config_init["trainer"]
        callbacks: list[Callback] = _as_list(settings["callbacks"])
        check_callbacks(callbacks)
        self.saves_checkpoints = settings["enable_checkpointing"] is not False and not settings["fast_dev_run"]
        if settings["enable_progress_bar"] is not False and not any(
            isinstance(callback, ProgressBar) for callback in callbacks
        ):
            callbacks.append(TaskProgress())
        if not settings["fast_dev_run"]:
            self.saver = SaveRun(self.folder, self.dump(), self.code_record, self.saves_checkpoints)
            self.saver.keeps_each_task = self.config.get("keep_each_task", False)
            callbacks.append(RememberCode(self.code.digests))
            self.stopper = StopEarly(self.saver, Timer(settings["max_time"]).time_remaining())
            callbacks += [self.saver, Reports(self.folder, self.identity.settings), self.stopper]
        accelerator, plugins = choose_accelerator(settings["accelerator"]), _as_list(settings["plugins"])
        if is_one_device(settings, accelerator):
            plugins += lone_environment(plugins)
        else:
            callbacks.insert(0, RanksAgree(self.identity.settings, self.folder.checkpoint))
            disconnect_at_exit()
        logger = settings["logger"]
        if logger is None or logger is True:
            logger = RunLogger(self.folder.path)
        trainer = super().instantiate_trainer(
            accelerator=accelerator,
            callbacks=callbacks,
            logger=logger,
            plugins=[*plugins, AtomicCheckpointIO()],
            enable_checkpointing=any(isinstance(callback, ModelCheckpoint) for callback in callbacks),
            default_root_dir=self.folder.path,
            max_time=None,
        )
        leave_signals_alone(trainer)
        return trainer

    @process.own_settings()
    def run(self) -> methods.Method:
        """Train, or continue the run in the folder."""
        if self.config["trainer"]["fast_dev_run"]:
            self.trainer.fit(self.model, datamodule=self.datamodule)
            return self.model
        with self.holding(self.folder):
            self.train()
        return self.model

    def holding(self, folder: RunFolder) -> AbstractContextManager[None]:
        """Only the first rank writes, so only it takes the lock."""
        self._require_every_rank()
        return folder.locked() if self.trainer.is_global_zero else nullcontext()

    def start_ranks(self) -> None:
        """Launch and connect the other ranks now, for work that they share before ``trainer.fit`` would."""
        self._require_every_rank()
        strategy = self.trainer.strategy
        if strategy.launcher:
            stopping.when_interrupted(self._end_other_ranks)
            strategy.launcher.launch(strategy.setup_environment, trainer=self.trainer)

    def _require_every_rank(self) -> None:
        ranks = world_size()
        require(
            ranks in (1, self.trainer.world_size),
            f"this program already runs as {ranks} ranks: repeat --trainer.devices",
        )

    def train(self) -> None:
        """The caller holds the folder's lock."""
        if self.restart:
            self.saver.restart = require_restartable(self.folder)
        else:
            self.require_same_run()
        resuming = self.folder.checkpoint.exists() and not self.restart
        if resuming and timm_parts(self.model.body):
            continue_from(self.model.body, load_checkpoint(self.folder.checkpoint)["state_dict"])
        self.train_from(self.folder.checkpoint if resuming else None)

    def train_from(self, checkpoint: Path | None) -> None:
        """Returns only if every task has been learnt."""
        self.stopper.advice = advice = self.how_to_go_on()
        with stopping.stoppable(advice), process.own_settings():
            stopping.when_interrupted(self._end_other_ranks)
            try:
                with stopping.training():
                    self.trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=checkpoint, weights_only=True)
            except SystemExit as error:
                if isinstance(error.__context__, KeyboardInterrupt):  # which Lightning turns into an exit
                    raise KeyboardInterrupt from None
                raise StoppedError(f"stopped by {error!r} during training; {advice}") from error
            finally:
                self.code.note_imports()
                self.callback_code.note_imports()
            self.stopper.require_finished(self.model)

    def _end_other_ranks(self) -> None:
        """Those that this process started. They may be waiting for it where no signal handler can run."""
        for rank in getattr(self.trainer.strategy.launcher, "procs", ()):
            rank.kill()

    def how_to_go_on(self) -> str:
        if not self.saves_checkpoints:
            return "nothing was saved, so the same command begins again"
        if self.restart:
            return f"the same command begins again, and without {RESTART} it continues from the last checkpoint"
        return "the same command continues from the last checkpoint"

    def require_same_run(self) -> None:
        require_same_run(self.folder, self.settings, self.code_record, self.datamodule.stop)


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list) else [value]
