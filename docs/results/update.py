"""Add the bundled tables' cells under a logs folder to the records here, and write docs/results.md from them."""

import sys
from itertools import product
from pathlib import Path

from cllight.files import find_config
from cllight.runs.plots import save_figure
from cllight.tables.aggregate import summaries
from cllight.tables.description import blank_record
from cllight.tables.figures import draw_table
from cllight.tables.markdown import to_markdown
from cllight.tables.record import read_record, recorded_rows, report_outdated, with_earlier_cells, write_record
from cllight.tables.spec import read_table

HERE = Path(__file__).parent
TABLES = sorted(path.stem for path in find_config("configs/tables").glob("*.yaml") if path.stem != "demo")
FAMILIES = ["ntk", "lss", "replay", "streams", "adapters"]
OPENING = """# Results

Written by `make results` from the records in `docs/results/`, which hold every run's `results.json`. Each table comes
from `cllight table configs/tables/NAME.yaml`. Figures are means ± standard deviations over the seeds, in percent.
The best in a column is in bold, and an arrow says which way is better. [Metrics](metrics.md) defines each.
A value under Notes was chosen on validation data. Seconds were taken with other work running, so they are rough;
[performance](performance.md) has the careful timings. [Claims](claims.md) says what these tables mean for the papers.
"""


def has_plot(record):
    return record["correlate"] or any(row.entry["x"] is not None for row in summaries(record))


def as_its_file_says(record, name, short):
    """The record's cells under the table file's present labels, notes and bounds."""
    return with_earlier_cells(blank_record(read_table(f"configs/tables/{name}.yaml", short)), record["rows"])


def page():
    sections, missing = [], []
    for name in sorted(TABLES, key=lambda name: (FAMILIES.index(name.partition("_")[0]), name)):
        records = [path for path in (HERE / f"{name}.json", HERE / f"{name}-short.json") if path.exists()]
        missing += [f"`{name}`"] * (not records)
        for path in records:
            record = as_its_file_says(read_record(path), name, path.stem != name)
            command = f"`{name}`"
            if path.stem != name:
                record["title"] += ", reduced"
                command += ", with `--short`"
            picture = f"\n![{name}](results/{path.stem}.png)\n" if has_plot(record) else ""
            sections.append(f"{to_markdown(record, level=2).rstrip()} Table {command}.\n{picture}")
    return "\n".join([OPENING, *sections, *([f"## Not run\n\n{', '.join(missing)}.\n"] if missing else [])])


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
        report_outdated(target, found, earlier)
        record = with_earlier_cells(found, earlier)
        if target.exists() or any(row.runs for row in summaries(record)):
            write_record(target, record)
            if has_plot(record) and (figure := draw_table(as_its_file_says(record, name, short))):
                save_figure(figure, target.with_suffix(".png"))


if __name__ == "__main__":
    collect(Path(sys.argv[1]), HERE)
    (HERE.parent / "results.md").write_text(page(), encoding="utf-8")
