"""A table's record as Markdown, CSV and LaTeX."""

import csv
import io
from collections.abc import Callable
from typing import Any, NamedTuple

from cllight.tables.aggregate import Figure, Summary, correlation, summaries, top_two
from cllight.text import for_csv, for_latex, for_markdown


class Column(NamedTuple):
    heading: str
    key: str  # its name in the CSV file
    value: Callable[[Summary], Figure | str | None]
    style: str = ".2f"


def _columns(record: dict[str, Any]) -> list[Column]:
    rows = summaries(record)

    def measured(heading: str, path: str, style: str = ".2f", deviation: bool = True) -> list[Column]:
        def value(row: Summary) -> Figure | None:
            figure = row.measured(path)
            return figure if deviation or figure is None else Figure(figure.mean)

        columns = [Column(heading, path, value, style)]
        # A figure from a changed protocol is not like the published one.
        if not record["changes"] and any(row.published(path) for row in rows):
            columns.append(Column("Published", f"published_{path}", lambda row: row.published(path), "g"))
        return columns

    stability = ("BWT", "bwt") if any(row.published("bwt") for row in rows) else ("Forgetting", "forgetting")
    columns = [
        Column("Method", "method", lambda row: row.entry["label"]),
        *measured("ACC", "acc"),
        *measured(*stability),
    ]
    for heading, path in record["columns"].items():
        columns += measured(heading, path, ".4g")
    columns += [
        *measured("Stored examples", "stored_examples", ".0f", deviation=False),
        *measured("Seconds", "seconds", ".1f", deviation=False),
        Column("Seeds", "seeds", lambda row: Figure(len(row.runs)), ".0f"),
    ]
    return [*columns, Column("Notes", "notes", Summary.remarks)] if any(row.remarks() for row in rows) else columns


def _cells(record: dict[str, Any], escape: Callable[[str], str], plus_minus: str) -> list[list[str]]:
    def text(column: Column, row: Summary) -> str:
        value = column.value(row)
        if not isinstance(value, Figure):
            return escape(value or "")
        deviation_style = ".2g" if column.style == ".4g" else column.style
        return f"{value.mean:{column.style}}" + (
            "" if value.std is None else f" {plus_minus} {value.std:{deviation_style}}"
        )

    columns = _columns(record)
    return [
        [escape(column.heading) for column in columns],
        *([text(column, row) for column in columns] for row in summaries(record)),
    ]


def _footnote(record: dict[str, Any]) -> str:
    changes = (
        record["changes"] and f"Reduced or changed protocol ({record['changes']}), so no published figure is shown."
    )
    devices = {
        f"{run['device']['name']}"
        + (f" CPU, {run['device']['threads']} thread(s)" if run["device"]["type"] == "cpu" else "")
        for row in summaries(record)
        for run in row.runs
    }
    timed = f"Seconds are for one run on {'; '.join(sorted(devices))}." if devices else ""
    return " ".join(
        filter(
            None,
            [
                record["note"].strip(),
                changes,
                correlation(record) if record["correlate"] else top_two(summaries(record)),
                timed,
            ],
        )
    )


def to_markdown(record: dict[str, Any], level: int = 1) -> str:
    cells = _cells(record, for_markdown, "±")
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells]
    return "\n".join(
        [f"{'#' * level} {for_markdown(record['title'])}", "", *lines, "", for_markdown(_footnote(record)), ""]
    )


def to_latex(record: dict[str, Any]) -> str:
    heading, *rows = (" & ".join(row) + r" \\" for row in _cells(record, for_latex, r"$\pm$"))
    caption = rf"\caption{{{for_latex(record['title'])}. {for_latex(_footnote(record))}}}"
    opening = rf"\begin{{tabular}}{{l{'r' * (len(_columns(record)) - 1)}}}"
    body = [opening, r"\hline", heading, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return "\n".join([r"\begin{table}", r"\centering", caption, *body, r"\end{table}", ""])


def to_csv(record: dict[str, Any]) -> str:
    rows = summaries(record)
    columns: dict[str, list[Any]] = {}
    for column in _columns(record):
        values = [column.value(row) for row in rows]
        columns[column.key] = [value.mean if isinstance(value, Figure) else for_csv(value or "") for value in values]
        if column.key not in ("method", "stored_examples", "seconds", "seeds", "notes"):
            columns[f"{column.key}_std"] = [value.std if isinstance(value, Figure) else None for value in values]
    buffer = io.StringIO()
    csv.writer(buffer).writerows([map(for_csv, columns), *zip(*columns.values(), strict=True)])
    return buffer.getvalue()
