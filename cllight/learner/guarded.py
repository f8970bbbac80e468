"""Make a checkpoint's method again for a learner that may be anyone's, without running code that came with it.

The settings do not go through the command line's parser, which would make whatever a string among them names.
"""

import importlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from cllight.errors import CllightError, require
from cllight.learner.kinds import leaves_one_out
from cllight.learner.store import Checkpoint
from cllight.methods import Method, loading
from cllight.methods.same_answers import recorded_answers, require_same_answers
from cllight.networks.timm_body import continue_from, timm_parts
from cllight.runs.code import edited_since, files_of
from cllight.serving.torch_backbone import require_self_contained

BUNDLED = r"cllight\.(methods|networks|spaces|memory)(\.\w+)*"
TO_SERVE = "If you trust it, run cllight export RUN --serving once where its code can be imported"
TO_TRUST = "If you trust it, add --trust (in Python, trust=True)"
FOR_TRAINING = {"optimizer": "adam", "schedule": "constant"}  # stand in for torch's classes, which change no answer
EDITED = (
    "an edit of {} has changed this learner's answers, and it cannot learn its old tasks again: "
    "put the code back as it was, and give the new version to a new learner"
)


def is_bundled(kind: type) -> bool:
    return bool(re.fullmatch(BUNDLED, kind.__module__))


def bundled_method(checkpoint: Checkpoint, run: Path) -> Method:
    """From cllight's own classes alone, on the CPU. Nothing is fetched."""

    def make() -> Method:
        method = _method(checkpoint, _bundled_class)
        continue_from(method.body, checkpoint["state_dict"])
        for part in timm_parts(method.body).values():
            try:
                require_self_contained(part.name, part.architecture)
            except CllightError as error:
                raise CllightError(f"{error}. {TO_SERVE}") from error
        return method

    return _rebuilt(make, checkpoint, run, torch.device("cpu"))


def installed_method(checkpoint: Checkpoint, run: Path, device: torch.device) -> Method:
    """Also from the networks, methods and their parts that this machine has outside ``run``."""
    edited = files_of(edited_since(checkpoint.get("user_code", {}).get("digests", {})))
    refusal = EDITED.format(edited) if edited else f"this learner's classes need more than plain settings. {TO_TRUST}"
    try:
        method = _rebuilt(lambda: _method(checkpoint, _installed_class), checkpoint, run, device)
        if edited or recorded_answers(checkpoint):
            require_same_answers(method, recorded_answers(checkpoint), refusal)
    except CllightError:
        raise
    except Exception as error:  # the user's own code may raise anything
        raise CllightError(f"{refusal} ({error!r})") from error
    return method


def _rebuilt(make: Callable[[], Method], checkpoint: Checkpoint, run: Path, device: torch.device) -> Method:
    with _importing_nothing_from(run):
        method = loading.rebuild(Method, checkpoint, run, device, make=make)
    method.stream.leaves_one_out = leaves_one_out(method)
    return method.requires_grad_(False)


@contextmanager
def _importing_nothing_from(run: Path) -> Iterator[None]:
    """The working folder is searched for modules, and RUN often lies in it."""

    def find_spec(name: str, path: Any, target: Any = None) -> None:
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and Path(spec.origin).resolve().is_relative_to(run.resolve()):
            raise CllightError(f"{spec.origin} is code that came with this learner. {TO_TRUST}")

    guard = SimpleNamespace(find_spec=find_spec)
    sys.meta_path.insert(0, guard)
    try:
        yield
    finally:
        sys.meta_path.remove(guard)


def _method(checkpoint: Checkpoint, find: Callable[[str], type]) -> Method:
    settings = loading.config_of(checkpoint)["model"]
    require(issubclass(find(settings["class_path"]), Method), f"{settings['class_path']} is not a method")
    arguments = dict(settings.get("init_args", {}))
    for name, plain in FOR_TRAINING.items():
        if not str(arguments.get(name)).isidentifier():
            arguments[name] = plain
    return _made(settings | {"init_args": arguments}, find)


def _made(setting: Any, find: Callable[[str], type]) -> Any:
    if isinstance(setting, list):
        return [_made(item, find) for item in setting]
    if not isinstance(setting, dict):
        return setting
    if "class_path" not in setting:
        return {name: _made(value, find) for name, value in setting.items()}
    return find(setting["class_path"])(**_made(setting.get("init_args", {}) | setting.get("dict_kwargs", {}), find))


def _bundled_class(path: str) -> type:
    module, _, name = path.rpartition(".")
    kind: Any = None
    if re.fullmatch(BUNDLED, module):
        with suppress(ImportError):
            kind = getattr(importlib.import_module(module), name, None)
    # One of these modules may have imported a class from elsewhere.
    is_own = isinstance(kind, type) and is_bundled(kind)
    require(is_own, f"it names {path}, which is not cllight's own, and load runs no other code. {TO_SERVE}")
    return kind


def _installed_class(path: str) -> type:
    module, _, name = path.rpartition(".")
    refusal = f"this learner names {path}, which is no network or method, nor a part of one. {TO_TRUST}"
    require(module and not module.endswith(".__main__"), refusal)  # importing that would run a program
    try:
        kind = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise CllightError(f"this learner needs {path}, which cannot be imported here: {error}") from error
    require(isinstance(kind, type) and (issubclass(kind, nn.Module) or any(map(is_bundled, kind.__mro__))), refusal)
    return kind
