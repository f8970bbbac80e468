"""Continual learning on PyTorch Lightning.

``learn``, ``forecast``, ``predict``, ``test``, ``export`` and ``undo`` mirror the commands of those names.
"""

import importlib
from typing import Any

from cllight.host import warnings_and_levels_kept

__version__ = "0.2.0"

# Imported on first use, so that ``cllight --help`` need not wait for torch.
_MODULES = {
    "test": "testing",
    "learn": "learn",
    "undo": "learn",
    "forecast": "forecast",
    "predict": "predict",
    "export": "export",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cllight' has no attribute {name!r}")
    with warnings_and_levels_kept():  # torch and Lightning change both as they load
        return getattr(importlib.import_module(f"cllight.learner.{_MODULES[name]}"), name)
