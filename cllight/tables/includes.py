"""Read a table file over the files that it includes."""

from pathlib import Path
from typing import Any

import yaml

from cllight.errors import CllightError, require
from cllight.files import find_config
from cllight.tables.schema import Entries, checked_table, overridden_row

YAML_SUFFIXES = (".yaml", ".yml")


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would lose a row in silence."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        mapping = super().compose_mapping_node(anchor)
        keys = [key for key, _ in mapping.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"]
        seen = set()
        for key in keys:
            if key.value in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} gives {key.value} a second time")
            seen.add(key.value)
        return mapping


def read_with_includes(path: Path, included_by: tuple[Path, ...] = ()) -> Entries:
    """The file's entries over those of its includes. ``included_by`` is the chain of files that led to it."""
    chain = (*included_by, path)
    circular = path.resolve() in [file.resolve() for file in included_by]
    require(not circular, f"a table cannot include itself: {' includes '.join(map(str, chain))}")
    own = _read(path)
    if included_by:
        _anchor_paths(own, path.parent)
    unwanted = [str(name) for name in own.pop("without", [])]
    shared: Entries = {"rows": {}}
    for name in own.pop("include", []):
        file = _located(str(name), path.parent)
        require(file.is_file(), f"{path} includes {name}, and there is no file {file}")
        included = read_with_includes(file, chain)
        for row, entries in included["rows"].items():
            clashes = shared["rows"].get(row, entries) != entries and row not in unwanted
            require(not clashes, f"{path} includes two different rows named {row}; the second is in {file}")
        shared = _overridden_table(shared, included)
    for name in unwanted:
        require(name in shared["rows"], f"{path}: without names {name}, which is no row of the files it includes")
    shared["rows"] = {name: row for name, row in shared["rows"].items() if name not in unwanted}
    return _overridden_table(shared, own)


def _read(path: Path) -> Entries:
    try:
        entries = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except (OSError, yaml.YAMLError) as error:
        raise CllightError(f"cannot read the table {path}: {error}") from error
    if isinstance(entries, dict):
        entries |= {key: [entries[key]] for key in ("include", "without") if isinstance(entries.get(key), str)}
    return checked_table(entries, str(path))


def _located(name: str, folder: Path) -> Path:
    """From the folder of the file that names it, unless it is a bundled file."""
    bundled = Path(name).parts[:1] == ("configs",) and not (folder / name).exists()
    return find_config(name) if bundled else folder / name


def _anchor_paths(table: Entries, folder: Path) -> None:
    """Make an included file's paths mean the same wherever the table is."""
    rows = list(table["rows"].values())
    swept = [entries for row in rows for points in row.get("sweep", {}).values() for _, entries in points]
    for entries in (table, *rows, *swept):
        for key in ("method", "benchmark"):
            if entries.get(key, "").endswith(YAML_SUFFIXES):
                entries[key] = str(_located(entries[key], folder).absolute())


def _overridden_table(table: Entries, changes: Entries) -> Entries:
    merged = table | changes | {"set": table.get("set", {}) | changes.get("set", {})}
    rows = dict(table["rows"])
    for name, row in table["rows"].items():
        row_changes = changes["rows"].get(name, {})
        before, after = (table | row).get("benchmark"), (merged | row | row_changes).get("benchmark")
        if before and before != after:
            rows[name] = _unpublished(row)
    for name, row_changes in changes["rows"].items():
        rows[name] = overridden_row(rows.get(name, {}), row_changes)
    return merged | {"rows": rows}


def _unpublished(row: Entries) -> Entries:
    """Figures that were published for one benchmark say nothing of another."""
    sweep = {
        option: [(value, _unpublished(entries)) for value, entries in points]
        for option, points in row.get("sweep", {}).items()
    }
    kept = {key: value for key, value in row.items() if key != "published"}
    return kept | {"sweep": sweep} if sweep else kept
