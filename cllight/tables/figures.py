"""A table's picture."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cllight.runs.plots import Points, draw, new_figure
from cllight.tables.aggregate import Summary, paired, summaries

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_table(record: dict[str, Any]) -> "Figure | None":
    """A sweep's accuracy against its x; for any other table, mean accuracy after each task."""
    rows = [row for row in summaries(record) if row.runs]
    if not rows:
        return None
    if record["correlate"]:
        return draw(
            Points(record["title"], record["correlate"][0], record["correlate"][1], {"": tuple(paired(record))})
        )
    sweep = [row for row in rows if row.entry["x"] is not None]
    figure, axes = new_figure(record["title"], record["x_label"] if sweep else "tasks learnt", "mean test accuracy (%)")
    axes.title.set_size(10)
    if sweep:
        _draw_sweep(axes, sweep)
    else:
        for index, row in enumerate(rows):
            means = np.mean([[np.mean(line) for line in run["matrix"]] for run in row.runs], axis=0)
            axes.plot(range(1, len(means) + 1), means, "o-" if index < 10 else "s--", label=row.entry["label"], ms=4)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8, ncols=1 + len(rows) // 9)
    return figure


def _draw_sweep(axes: Any, rows: list[Summary]) -> None:
    # Evenly spaced, because a sweep may run from 0 to infinity.
    places = sorted({row.entry["x"] for row in rows})
    for series in dict.fromkeys(row.entry["series"] for row in rows):
        own = sorted((row for row in rows if row.entry["series"] == series), key=lambda row: row.entry["x"])
        accuracies = [row.values("acc") for row in own]
        errors = [np.std(values, ddof=1) if len(values) > 1 else 0 for values in accuracies]
        positions = [places.index(row.entry["x"]) for row in own]
        axes.errorbar(positions, [*map(np.mean, accuracies)], errors, fmt="o-", capsize=3, label=series or "ACC")
    axes.set_xticks(range(len(places)), [f"{place:g}" for place in places])
