"""Make a method again from its checkpoint, with no trainer."""

import pkgutil
import random
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jsonargparse
import numpy as np
import torch
import yaml
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn

from cllight.data import Stream, TaskStream
from cllight.data.base import require_same_tasks
from cllight.data.folder_stream import FolderStream
from cllight.data.layout import DataNeededError, SavedStream
from cllight.data.own_output import BACKBONE_FILE
from cllight.engine.checkpoint_file import load_checkpoint
from cllight.engine.checkpoints import Checkpoint, progress_of, why_not_resumable
from cllight.engine.upgrade import FORMAT, FORMAT_KEY, upgrade
from cllight.errors import CllightError, require
from cllight.methods.answers import frozen_backbone
from cllight.methods.same_answers import recorded_answers, require_same_answers
from cllight.networks.backbone import Backbone
from cllight.networks.timm_body import BODY_PREFIX, continue_from, timm_parts

STREAM_KEY = "FolderStream"  # only a learner has it
Config = dict[str, Any]


@dataclass
class Loaded:
    """What a loaded method needs in order to train again."""

    modes: dict[nn.Module, bool]  # whether each module was training, before loading put them all in eval mode
    obstacle: str

    def resume_training(self) -> None:
        require(not self.obstacle, self.obstacle)
        for module, training in self.modes.items():
            module.training = training


def require_loadable(method: Any, checkpoint: Checkpoint) -> None:
    """For a trainer's ``ckpt_path``. A script's own trainer reads the file itself, so it is brought up to date here."""
    if method.trainer.state.fn == "fit":
        obstacle = why_not_resumable(checkpoint)
        require(not obstacle, obstacle)
    saved, cursor = progress_of(checkpoint)["cursor"], method.cursor
    require(
        (cursor.task, cursor.step) in ((0, 0), (saved["task"], saved["step"])),
        "this method has learnt to another point than the checkpoint, and would keep some of its present state: "
        "make a new method, or use Method.load_from_checkpoint(path)",
    )
    if checkpoint[FORMAT_KEY] != FORMAT:
        upgrade(checkpoint)


def read(path: Path) -> Checkpoint:
    require(path.is_file(), f"there is no checkpoint {path}")
    return load_checkpoint(path, "restore it from a copy")


def load(
    asked: type, path: Path, device: str | torch.device | None, stream: Stream | None, arguments: Mapping[str, Any]
) -> Any:
    arguments = {name: value for name, value in arguments.items() if name != "weights_only"}  # it always is
    checkpoint = read(path)
    method = rebuild(asked, checkpoint, home_of(path), torch.device(device or "cpu"), stream, arguments)
    # Other arguments, or a subclass, are meant to change the answers.
    as_saved = not arguments and type(method).__name__ == (checkpoint["recipe"]["method"] or {}).get("name")
    if as_saved and (recorded := recorded_answers(checkpoint)):
        refusal = f"an edit of your method or network has changed the answers of {path}: put the code back as it was"
        # The network's only, since a new test rule may be tried on a saved model.
        require_same_answers(method, {"answers": recorded["answers"]}, refusal)
    return method


def home_of(path: Path) -> Path:
    """The run folder of a checkpoint."""
    folder = path.resolve().parent
    return folder.parent if folder.name == "undo" else folder


def rebuild(
    asked: type,
    checkpoint: Checkpoint,
    home: Path,
    device: torch.device,
    stream: Stream | None = None,
    arguments: Mapping[str, Any] | None = None,
    make: Callable[[], Any] | None = None,
) -> Any:
    """Reads the data set only where the checkpoint has no layout, or the method cannot be built without examples.

    ``make`` gives the bare method, in place of the parser.
    """
    seed = progress_of(checkpoint)["cursor"]["seed"]
    config, recipe = config_of(checkpoint), checkpoint["recipe"]
    with isolate_rng(include_cuda=torch.cuda.is_initialized()):
        _seed_as_the_run_did(seed)
        method = make() if make else _make(asked, config.get("model"), recipe["method"], arguments or {})
        method.cursor.seed = seed
        restore_body(method.body, checkpoint, home)
        try:
            method.attach(_prepared_stream(checkpoint, config, stream, device), recipe["precision"])
            method.restore(checkpoint, device)
        except DataNeededError:
            if stream or not _stream_arguments(config, recipe):
                raise
            return rebuild(asked, checkpoint, home, device, benchmark_stream(checkpoint, device), arguments, make)
    if backbone := frozen_backbone(method):
        backbone.to(device)
    modes = {module: module.training for module in method.modules()}
    method.as_loaded = Loaded(modes, why_not_resumable(checkpoint))
    return method.eval()


def restore_body(body: nn.Module, checkpoint: Checkpoint, home: Path) -> None:
    """Before it is built. Only a benchmark's frozen or adapted backbone is fetched; all other weights were saved."""
    continue_from(body, checkpoint["state_dict"])
    for part in timm_parts(body).values():
        part.download = isinstance(part, Backbone) and part.keeps_published_weights
    if STREAM_KEY in checkpoint and isinstance(body, Backbone):
        body.takes_photos = True
        if body.keeps_published_weights:
            weights = home / BACKBONE_FILE
            require(weights.exists(), f"{weights} is missing; copy the learner's whole folder")
            body.restore(read(weights)["weights"])


def holds_adapter(checkpoint: Checkpoint) -> bool:
    return any(name.startswith(f"{BODY_PREFIX}.adapter.") for name in checkpoint["state_dict"])


def benchmark_stream(checkpoint: Checkpoint, device: torch.device, root: str | Path | None = None) -> TaskStream:
    """The tasks that the run learnt. ``root`` is where its data has moved to."""
    arguments = _stream_arguments(config_of(checkpoint), checkpoint["recipe"])
    require(arguments, "this checkpoint cannot say how its data was read: pass the stream to trainer.test in Python")
    moved: dict[str, Any] = {"root": str(root)} if root else {}
    if "class_path" in arguments:
        try:
            kind = pkgutil.resolve_name(arguments["class_path"])
        except (ImportError, AttributeError) as error:
            raise CllightError(f"this run's stream, {arguments['class_path']}, cannot be imported: {error}") from error
        stream = kind(**_instantiated(kind, arguments.get("init_args", {}) | moved, set()))
    else:
        stream = TaskStream(**arguments | moved)
    stream.device = device
    stream.setup()
    if saved := checkpoint.get(type(stream).__qualname__):
        stream.load_state_dict(saved)
    return stream


def config_of(checkpoint: Checkpoint) -> Config:
    """Empty for a script's own trainer."""
    return yaml.safe_load(checkpoint.get("config", "{}"))


def _stream_arguments(config: Config, recipe: dict[str, Any]) -> dict[str, Any]:
    """Empty where they are not known."""
    if config:
        return config["data"]
    saved = recipe["stream"]
    known = saved and (saved["module"], saved["name"], saved["missing"]) == (TaskStream.__module__, "TaskStream", [])
    return {"root": None} | saved["plain"] if known else {}


def _prepared_stream(checkpoint: Checkpoint, config: Config, given: Stream | None, device: torch.device) -> Stream:
    layout = checkpoint["recipe"]["layout"]
    if given:
        if not given.tasks:
            given.setup("test")
        if layout:
            require_same_tasks(SavedStream(layout), given)
        return given
    if STREAM_KEY in checkpoint:
        stream = FolderStream(**config["data"])
        stream.restore(checkpoint[STREAM_KEY], device)
        return stream
    if layout:
        return SavedStream(layout)
    require(config, "this checkpoint is from before tasks were saved: pass datamodule=TaskStream(...)")
    return benchmark_stream(checkpoint, device)


def _seed_as_the_run_did(seed: int) -> None:
    """For whatever ``__init__`` draws and does not register. ``seed_everything`` would change the environment too."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


def _make(asked: type, model: Config | None, made_with: dict[str, Any] | None, arguments: Mapping[str, Any]) -> Any:
    """From a command's configuration of the ``model``, or else from the arguments that a script made it with."""
    if model:
        kind = _class_to_make(asked, model["class_path"])
        saved = {name: value for name, value in model.get("init_args", {}).items() if name not in arguments}
        return kind(**_instantiated(kind, saved, set(arguments)) | model.get("dict_kwargs", {}) | dict(arguments))
    if not made_with:  # its caller has to know
        return asked(**arguments)
    kind = _class_to_make(asked, f"{made_with['module']}.{made_with['name']}")
    missing = [name for name in made_with["missing"] if name not in arguments]
    again = ", ".join(f"{name}=..." for name in missing)
    require(
        not missing,
        f"a checkpoint holds only plain arguments, so this one needs {' and '.join(missing)} again: "
        f"call {kind.__name__}.load_from_checkpoint(path, {again})",
    )
    return kind(**made_with["plain"] | dict(arguments))


def _class_to_make(asked: type, path: str) -> type:
    """The saved class, unless a subclass of it is asked for. A script's own class may be known only to the caller."""
    name = path.rpartition(".")[2]
    if any(base.__name__ == name for base in asked.__mro__):
        return asked
    try:
        saved = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        advice = f"make it importable, or call {name}.load_from_checkpoint"
        raise CllightError(f"this checkpoint is of {path}, which cannot be imported: {advice}") from error
    require(isinstance(saved, type) and issubclass(saved, asked), f"this checkpoint is of {name}, not {asked.__name__}")
    return saved


def _instantiated(kind: type, settings: dict[str, Any], left_out: set[Any]) -> dict[str, Any]:
    """A configuration's ``init_args``, with each ``class_path`` made into its object."""
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    try:
        with warnings.catch_warnings(action="ignore"):
            parser.add_class_arguments(kind, skip=left_out, fail_untyped=False)
            return dict(vars(parser.instantiate_classes(parser.parse_object(settings))))
    except jsonargparse.ArgumentError as error:
        raise CllightError(f"cannot make {kind.__name__} from the checkpoint's settings: {error}") from error
