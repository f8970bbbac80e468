"""A table file."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from cllight.errors import CllightError, require
from cllight.files import find_config

Settings = dict[str, Any]  # fit's options without their dashes
Part = TypeVar("Part", "Row", "Table")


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

    def arguments(self, chosen: Settings, options: Sequence[str] = ()) -> list[str]:
        """``chosen`` goes last, so that no file among ``options`` can change a value that the table reports."""
        return ["-c", self.benchmark, "-c", self.method, *_as_options(self.set), *options, *_as_options(chosen)]

    def candidates(self) -> list[Settings]:
        return [dict(zip(self.choose, values, strict=True)) for values in itertools.product(*self.choose.values())]

    def given(self, names: Iterable[str]) -> "Row":
        """The row without its search over the options in ``names``, whose values are already settled."""
        settled = {name.replace(".init_args", "") for name in names}
        searched = {name: each for name, each in self.choose.items() if name.replace(".init_args", "") not in settled}
        return replace(self, choose=searched)

    def signature(self, protocol: Sequence[str] = ()) -> str:
        """Changes whenever the row's cells might. ``protocol`` holds the options given on the command line."""
        files = [_content(find_config(name)) for name in (self.benchmark, self.method)]
        settings = json.dumps([files, self.set, self.choose], sort_keys=True, default=str)
        return hashlib.sha256((settings + repr(list(protocol))).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Table:
    name: str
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


def _content(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError:
        return None  # the row's own cells will report it


def _made(kind: type[Part], name: str, entries: Any, where: str) -> Part:
    require(isinstance(entries, dict), f"{where} must be a mapping")
    blank = kind(name)
    allowed = [each.name for each in fields(kind) if each.name != "name"]
    for key, value in entries.items():
        require(key in allowed, f"{where} has an unknown key {key}; the keys are {', '.join(allowed)}")
        usual = getattr(blank, key)
        expected: Any = int | float if usual is None else type(usual)
        require(
            isinstance(value, expected), f"{where}: {key} must be of type {getattr(expected, '__name__', 'number')}"
        )
    return replace(blank, **entries)


def _config(kind: str, name: str, beside: Path, where: str) -> str:
    """A bare name is a bundled file. A path is taken from the table's folder if it is there."""
    path = name if name.endswith((".yaml", ".yml")) else f"configs/{kind}s/{name}.yaml"
    path = str(beside / path) if (beside / path).is_file() else path
    require(name and find_config(path).is_file(), f"{where} needs a {kind}, and there is no file {path}")
    return path


def read_table(name: str, short: bool = False, given: Sequence[str] = ()) -> Table:
    """The table with each row complete in itself. Options in ``given`` or the short protocol are not searched over."""
    path = find_config(name)
    try:
        table = _made(Table, path.stem, yaml.safe_load(path.read_bytes()), name)
    except (OSError, yaml.YAMLError) as error:
        raise CllightError(f"cannot read the table {name}: {error}") from error
    require(table.rows and table.seeds > 0, f"{name} needs rows, and at least one seed")
    require(table.short or not short, f"{name} has no short protocol")
    paired = len(table.correlate) in (0, 2) and all(heading in table.columns for heading in table.correlate)
    require(paired, f"{name}: correlate must name two of its columns")
    rows, reduced = {}, table.short if short else {}
    for key, entries in table.rows.items():
        where = f"row {key} of {name}"
        row = _made(Row, str(key), {} if entries is None else entries, where)
        lists = all(isinstance(values, list) and values for values in row.choose.values())
        require(lists, f"{where}: each entry of choose must be a list of values")
        require(
            all(isinstance(each, int | float) for each in row.published.values()), f"{where}: published holds numbers"
        )
        rows[row.name] = replace(
            row.given([*given, *reduced]),
            label=row.label or row.name,
            method=_config("method", row.method or row.name, path.parent, where),
            benchmark=_config("benchmark", row.benchmark or table.benchmark, path.parent, where),
            set=table.set | row.set | reduced,
        )
    return replace(table, title=table.title or table.name, rows=rows, short=reduced)
