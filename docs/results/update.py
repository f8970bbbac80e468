"""Add the cells under a logs folder to the records here, and write the pages' tables from them."""

import sys
from itertools import product
from pathlib import Path

from cllight.files import find_config
from cllight.runs.plots import save_figure
from cllight.tables.aggregate import summaries
from cllight.tables.description import blank_record
from cllight.tables.figures import draw_table
from cllight.tables.markdown import to_markdown
from cllight.tables.record import read_record, recorded_rows, with_earlier_cells, write_record
from cllight.tables.spec import read_table

HERE = Path(__file__).parent
TABLES = sorted(path.stem for path in find_config("configs/tables").glob("*.yaml") if path.stem != "demo")
PAGES = {  # and the first word in the names of each one's tables
    "results-ntk.md": ["ntk"],
    "results-projection.md": ["lss"],
    "results-adapters.md": ["adapters"],
    "results-replay.md": ["replay", "streams"],
}
MARKER = "<!-- `make results` writes everything below this line. -->\n"


def has_plot(record):
    return record["correlate"] or any(row.entry["x"] is not None for row in summaries(record))


def as_its_file_says(record, name, short):
    """The record's cells under the table file's present labels, notes and bounds."""
    return with_earlier_cells(blank_record(read_table(f"configs/tables/{name}.yaml", short)), record["rows"])


def warn_of_lost_cells(path, earlier, record):
    """A cell may have taken hours, so none goes without a word."""

    def is_lost(name, row):
        now = record["rows"].get(name)
        same = now and all(now[key] == row[key] for key in ("signature", "chosen"))
        return not same or row["cells"].keys() - now["cells"].keys()

    if lost := [name for name, row in earlier.items() if row["cells"] and is_lost(name, row)]:
        print(
            f"WARNING: {path}: the cells of {', '.join(lost)} were run with other settings, and are left out. "
            "Read the diff before you commit",
            file=sys.stderr,
        )


def tables_on(page_name):
    return [name for name in TABLES if name.partition("_")[0] in PAGES[page_name]]


def section(path, name):
    recorded, short = read_record(path), path.stem != name
    record = as_its_file_says(recorded, name, short)
    warn_of_lost_cells(path, recorded["rows"], record)
    record["title"] += ", reduced" * short
    command = f"`{name}`" + ", with `--short`" * short
    picture = f"\n![{name}](results/{path.stem}.png)\n" if has_plot(record) else ""
    return f"{to_markdown(record, level=2).rstrip()} Table {command}.\n{picture}"


def page(page_name):
    """What its authors wrote above the marker, and then its tables."""
    opening, _ = (HERE.parent / page_name).read_text(encoding="utf-8").split(MARKER)
    sections, missing = [], []
    for name in tables_on(page_name):
        records = [path for path in (HERE / f"{name}.json", HERE / f"{name}-short.json") if path.exists()]
        sections += [section(path, name) for path in records]
        missing += [f"- `{name}`\n"] * (not records)
    return "\n".join([opening + MARKER, *sections, *([f"## Not run\n\n{''.join(missing)}"] if missing else [])])


def is_current(record, name, short):
    rows = read_table(f"configs/tables/{name}.yaml", short).rows
    return {key: row["signature"] for key, row in record["rows"].items()} == {
        key: row.signature() for key, row in rows.items()
    }


def collect(logs, records):
    for name, short in product(TABLES, (False, True)):
        source = logs / "tables" / (name + "-short" * short) / "table.json"
        if not source.exists():
            continue
        target, found = records / f"{source.parent.name}.json", read_record(source)
        if not is_current(found, name, short):
            print(f"{source} is older than the table's settings, and is skipped; run the table again", file=sys.stderr)
            continue
        earlier = recorded_rows(target)
        record = with_earlier_cells(found, earlier)
        warn_of_lost_cells(target, earlier, record)
        if target.exists() or any(row.runs for row in summaries(record)):
            write_record(target, record)
            if has_plot(record) and (figure := draw_table(as_its_file_says(record, name, short))):
                save_figure(figure, target.with_suffix(".png"))


if __name__ == "__main__":
    collect(Path(sys.argv[1]), HERE)
    for page_name in PAGES:
        (HERE.parent / page_name).write_text(page(page_name), encoding="utf-8")
