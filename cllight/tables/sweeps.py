"""A row with a ``sweep`` stands for one row for each value of an option."""

from collections.abc import Iterator
from typing import Any

from cllight.errors import require
from cllight.tables.schema import Entries, Row, option_name, overridden_row

PLACEHOLDER = "{value}"


def expanded(name: str, entries: Entries, has_x_axis: bool, where: str) -> Iterator[Row]:
    """The rows that ``entries`` stands for."""
    if not entries.get("sweep"):
        yield Row(name, **entries)
        return
    ((option, points),) = entries["sweep"].items()
    require(
        entries.get("method") or PLACEHOLDER not in name,
        f"{where} needs a method, since its name is not that of one",
    )
    common: Entries = {"method": name, **entries, "sweep": {}}
    if PLACEHOLDER not in name:
        name += f"_{PLACEHOLDER}"
    if common.get("label") and PLACEHOLDER not in common["label"]:
        common["label"] += f", {option.rpartition('.')[2]} = {PLACEHOLDER}"
    for value, own_entries in points:
        row = overridden_row(common, own_entries)
        for key in ("set", "choose"):
            require(option_name(option) not in map(option_name, row[key]), f"{where} has {option} in sweep and {key}")
        row["set"] |= {option: value}
        row.setdefault("x", _as_number(value) if has_x_axis else None)
        text = _as_text(value)
        row |= {key: row[key].replace(PLACEHOLDER, text) for key in ("label", "series") if key in row}
        yield Row(name.replace(PLACEHOLDER, text), **row)


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "-".join(map(_as_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def _as_number(value: Any) -> float | None:
    if isinstance(value, str):  # YAML reads 1e-3 as text
        try:
            return float(value)
        except ValueError:
            return None
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
