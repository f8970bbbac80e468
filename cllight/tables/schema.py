"""What a table and its rows hold, and the checks on what a file says of them."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import yaml

from cllight.errors import require
from cllight.files import find_config

Settings = dict[str, Any]  # fit's options without their dashes
Entries = dict[str, Any]  # of a table or a row: only the keys that its file gives


@dataclass(frozen=True)
class Row:
    name: str
    label: str = ""
    method: str = ""
    benchmark: str = ""
    set: Settings = field(default_factory=dict)
    choose: dict[str, list[Any]] = field(default_factory=dict)
    published: dict[str, float] = field(default_factory=dict)
    series: str = ""  # with x, makes the row a point on a line of the table's figure
    x: float | None = None
    sweep: dict[str, Any] = field(default_factory=dict)  # empty once the table is read: each value is then a row

    def arguments(self, chosen: Settings, options: Sequence[str] = ()) -> list[str]:
        """``chosen`` goes last, so that no file among ``options`` can change a value that the table reports."""
        return ["-c", self.benchmark, "-c", self.method, *_as_options(self.set), *options, *_as_options(chosen)]

    def candidates(self) -> list[Settings]:
        return [dict(zip(self.choose, values, strict=True)) for values in itertools.product(*self.choose.values())]

    def given(self, names: Iterable[str]) -> "Row":
        """The row without its search over the options in ``names``, whose values are already settled."""
        return replace(self, choose=without_options(self.choose, names))

    def signature(self, protocol: Sequence[str] = ()) -> str:
        """Changes whenever the row's cells might. ``protocol`` holds the options given on the command line."""
        files = [_parsed_file(find_config(name)) for name in (self.benchmark, self.method)]
        settings = json.dumps([files, self.set, self.choose], sort_keys=True, default=str)
        return hashlib.sha256((settings + repr(list(protocol))).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Table:
    name: str
    include: list[str] = field(default_factory=list)  # files that this one starts from
    without: list[str] = field(default_factory=list)  # rows of theirs to leave out
    title: str = ""
    note: str = ""
    benchmark: str = ""
    seeds: int = 1
    set: Settings = field(default_factory=dict)
    short: Settings = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)  # further columns: heading, and path in results.json
    correlate: list[str] = field(default_factory=list)  # two of those headings
    x_label: str = ""
    rows: dict[str, Any] = field(default_factory=dict)


def _as_options(settings: Settings) -> Iterator[str]:
    for name, value in settings.items():
        text = "null" if value is None else yaml.safe_dump(value, default_flow_style=True, width=10**6)
        yield f"--{name}={value if isinstance(value, str) else text.removesuffix('...' + chr(10)).strip()}"


def _parsed_file(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError:
        return None  # the row's own cells will report it


def option_name(name: str) -> str:
    """An option may be written with or without ``init_args``."""
    return name.replace(".init_args", "")


def without_options(settings: Settings, names: Iterable[str]) -> Settings:
    unwanted = {option_name(name) for name in names}
    return {name: value for name, value in settings.items() if option_name(name) not in unwanted}


def checked_table(entries: Any, where: str) -> Entries:
    table = _checked(Table, entries, where)
    rows = {str(name): checked_row(row, f"row {name} of {where}") for name, row in table.get("rows", {}).items()}
    require(len(rows) == len(table.get("rows", {})), f"{where} has two rows of one name")
    return table | {"rows": rows}


def checked_row(entries: Any, where: str) -> Entries:
    row = _checked(Row, {} if entries is None else entries, where)
    lists = all(isinstance(values, list) and values for values in row.get("choose", {}).values())
    require(lists, f"{where}: each entry of choose must be a list of values")
    numbers = all(isinstance(figure, int | float) for figure in row.get("published", {}).values())
    require(numbers, f"{where}: published holds numbers")
    return row | {"sweep": _checked_sweep(row["sweep"], where)} if row.get("sweep") else row


def _checked_sweep(sweep: dict[str, Any], where: str) -> dict[str, list[tuple[Any, Entries]]]:
    """Its option, with each value and the entries that only that value's row has."""
    (option, values), *others = sweep.items()
    require(
        not others and isinstance(values, list | dict) and values,
        f"{where}: sweep takes one option and its values, as in {{model.k: [1, 5]}}",
    )
    if isinstance(values, list):
        return {option: [(value, {}) for value in values]}
    points = [(value, checked_row(entries, f"value {value} of {where}")) for value, entries in values.items()]
    require(not any("sweep" in entries for _, entries in points), f"{where}: a sweep cannot hold another")
    return {option: points}


def _checked(kind: type[Row] | type[Table], entries: Any, where: str) -> Entries:
    require(isinstance(entries, dict), f"{where} must be a mapping")
    blank = kind("")
    allowed = [declared.name for declared in fields(kind) if declared.name != "name"]
    for key, value in entries.items():
        require(key in allowed, f"{where} has an unknown key {key}; the keys are {', '.join(allowed)}")
        usual = getattr(blank, key)
        expected: Any = int | float if usual is None else type(usual)
        require(
            isinstance(value, expected), f"{where}: {key} must be of type {getattr(expected, '__name__', 'number')}"
        )
        if key in ("set", "short", "choose", "sweep"):
            require(all(isinstance(name, str) for name in value), f"{where}: the keys of {key} must name options")
    return dict(entries)


def overridden_row(row: Entries, changes: Entries) -> Entries:
    """``set`` and ``choose`` change option by option, and any other key is replaced whole."""
    settings = without_options(row.get("set", {}), changes.get("sweep", {})) | changes.get("set", {})
    settled = [*changes.get("set", {}), *changes.get("sweep", {})]
    searched = without_options(row.get("choose", {}), settled) | changes.get("choose", {})
    return row | changes | {"set": settings, "choose": searched}
