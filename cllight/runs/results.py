"""The file ``results.json``."""

import json
from pathlib import Path
from typing import Any

from cllight.errors import CllightError, require
from cllight.files import write_text

FORMAT = 1


def write_results(path: Path, results: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **results}, indent=1, ensure_ascii=False) + "\n")


def read_results(path: Path) -> dict[str, Any]:
    try:
        results = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise CllightError(f"cannot read {path}: {error}") from error
    require(isinstance(results, dict) and "format" in results, f"{path} is not a cllight results file")
    require(results["format"] <= FORMAT, f"{path} was written by a newer cllight; upgrade to open it")
    return results
