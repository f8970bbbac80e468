"""Remember what a method or a stream was made with, so that a checkpoint can make it again."""

import inspect
from abc import ABCMeta
from typing import Any, TypedDict

import numpy as np


class Arguments(TypedDict):
    module: str
    name: str  # of the class
    plain: dict[str, Any]
    missing: list[str]  # the names of those that a checkpoint cannot hold


class RemembersArguments(ABCMeta):
    """Sets ``made_with``. ``save_hyperparameters`` would miss what an ``__init__`` changes or pops first."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        names = [*cls.__signature__.parameters] if args else []
        arguments = Arguments(module=cls.__module__, name=cls.__qualname__, plain={}, missing=[])
        for name, value in (*zip(names, args, strict=False), *kwargs.items()):
            try:
                arguments["plain"][name] = _plain_copy(value)
            except TypeError:
                arguments["missing"].append(name)
        made = super().__call__(*args, **kwargs)
        made.made_with = arguments
        return made

    @property
    def __signature__(cls) -> inspect.Signature:
        """Or ``help`` would show that of ``__call__``."""
        signature = inspect.signature(cls.__init__)  # type: ignore[misc]
        return signature.replace(parameters=[*signature.parameters.values()][1:])


def _plain_copy(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in (list, tuple):
        return type(value)(map(_plain_copy, value))
    if type(value) is dict:
        return {_plain_copy(key): _plain_copy(entry) for key, entry in value.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(type(value))
