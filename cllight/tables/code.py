"""Keep results of different versions of the user's code out of one table."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cllight.runs.code import Digests, edited_since, files_of, in_conflict


def code_of(cells: Iterable[dict[str, Any]]) -> Digests:
    return {module: digest for cell in cells for module, digest in cell.get("code", {}).items()}


def same_code(earlier: dict[str, Any], later: dict[str, Any]) -> bool:
    """Of two entries for one row."""
    return not in_conflict(code_of(earlier["cells"].values()), code_of(later["cells"].values()))


def without_edited_rows(path: Path, rows: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Their cells stay on disk, and are found again if the edit is undone."""
    kept = {}
    for name, row in rows.items():
        if edited := edited_since(code_of(row["cells"].values())):
            print(f"{path}: {files_of(edited)} has changed, so the cells of {name} are left out", file=sys.stderr)
        else:
            kept[name] = row
    return kept


class OneVersion:
    """Workers import the user's code at different times, so an edit during a table can reach only some of them."""

    def __init__(self) -> None:
        self.code: Digests = {}

    def checked(self, cell: dict[str, Any]) -> dict[str, Any]:
        if edited := in_conflict(self.code, cell.get("code", {})):
            return {"status": "failed", "reason": f"{files_of(edited)} was edited while the table ran; run it again"}
        self.code |= cell.get("code", {})
        return cell
