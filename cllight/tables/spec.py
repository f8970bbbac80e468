"""From a table file to rows that are each complete in themselves."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cllight.errors import require
from cllight.files import find_config
from cllight.tables.includes import YAML_SUFFIXES, read_with_includes
from cllight.tables.schema import Row, Table
from cllight.tables.sweeps import expanded


def _config_file(kind: str, name: str, beside: Path, where: str) -> str:
    """A bare name is a bundled file. A path is taken from the table's folder if it is there."""
    path = name if name.endswith(YAML_SUFFIXES) else f"configs/{kind}s/{name}.yaml"
    path = str(beside / path) if (beside / path).is_file() else path
    require(name and find_config(path).is_file(), f"{where} needs a {kind}, and there is no file {path}")
    return path


def read_table(name: str, short: bool = False, given: Sequence[str] = ()) -> Table:
    """Options in ``given`` or the short protocol are not searched over."""
    path = find_config(name)
    table = Table(path.stem, **read_with_includes(path))
    require(table.rows and table.seeds > 0, f"{name} needs rows, and at least one seed")
    require(table.short or not short, f"{name} has no short protocol")
    paired = len(table.correlate) in (0, 2) and all(heading in table.columns for heading in table.correlate)
    require(paired, f"{name}: correlate must name two of its columns")
    short_settings = table.short if short else {}
    rows: dict[str, Row] = {}
    for key, entries in table.rows.items():
        where = f"row {key} of {name}"
        for row in expanded(key, entries, bool(table.x_label), where):
            require(row.name not in rows, f"{where} makes a second row named {row.name}")
            rows[row.name] = replace(
                row.given([*given, *short_settings]),
                label=row.label or row.name,
                method=_config_file("method", row.method or row.name, path.parent, where),
                benchmark=_config_file("benchmark", row.benchmark or table.benchmark, path.parent, where),
                set=table.set | row.set | short_settings,
            )
    return replace(table, title=table.title or table.name, rows=rows, short=short_settings)
