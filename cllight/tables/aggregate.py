"""A table's record as numbers: means and deviations over seeds, and a test of the top two."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, NamedTuple

from cllight.tables.grid import describe


class Figure(NamedTuple):
    mean: float
    std: float | None = None


def spread(values: list[float]) -> Figure | None:
    return Figure(fmean(values), stdev(values) if len(values) > 1 else None) if values else None


def look_up(value: Any, path: str) -> Any:
    """A dotted path into results.json, where ``*`` is the mean over a list. None where it leads to no number."""
    key, _, rest = path.partition(".")
    if not path or value is None:
        return value if isinstance(value, int | float) else None
    if not isinstance(value, list):
        return look_up(value.get(key), rest) if isinstance(value, dict) else None
    if key == "*":
        found = [number for item in value if (number := look_up(item, rest)) is not None]
        return fmean(found) if found else None
    return (
        look_up(value[int(key)], rest) if key.lstrip("-").isdigit() and -len(value) <= int(key) < len(value) else None
    )


def seconds(results: dict[str, Any]) -> float:
    return sum(task["train_seconds"] + task["boundary_seconds"] for task in results["tasks"])


@dataclass(frozen=True)
class Summary:
    name: str
    entry: dict[str, Any]

    @property
    def runs(self) -> list[dict[str, Any]]:
        return [cell for cell in self.entry["cells"].values() if "status" not in cell]

    def values(self, path: str) -> list[float]:
        found = [seconds(run) if path == "seconds" else look_up(run, path) for run in self.runs]
        return [value for value in found if value is not None]

    def measured(self, path: str) -> Figure | None:
        return spread(self.values(path))

    def published(self, name: str) -> Figure | None:
        figures = self.entry["published"]
        return Figure(figures[name], figures.get(f"{name}_std")) if name in figures else None

    def remarks(self) -> str:
        statuses = Counter(cell["status"] for cell in self.entry["cells"].values() if "status" in cell)
        remarks = [f"{count} {status}" if self.runs else status for status, count in statuses.items()]
        chosen = [describe({name: value}) + self._end_of_range(name) for name, value in self.entry["chosen"].items()]
        remarks += [", ".join(chosen)] if chosen else []
        return "; ".join(remarks) if self.entry["cells"] else "not run"

    def _end_of_range(self, name: str) -> str:
        """A winner at either end of a range may have been beaten by a value beyond it."""
        tried = [trial["values"][name] for trial in self.entry["tuning"]]
        if not all(isinstance(value, int | float) for value in tried) or len(set(tried)) < 3:
            return ""
        return {min(tried): " (lowest tried)", max(tried): " (highest tried)"}.get(self.entry["chosen"][name], "")


def summaries(record: dict[str, Any]) -> list[Summary]:
    return [Summary(name, entry) for name, entry in record["rows"].items()]


def top_two(rows: list[Summary]) -> str:
    """Welch's two-sided t-test on the final accuracies of the two best rows."""
    ranked = sorted((row for row in rows if row.runs), key=lambda row: -fmean(row.values("acc")))
    if len(ranked) < 2:
        return ""
    first, second = (row.values("acc") for row in ranked[:2])
    leader, follower = (row.entry["label"] for row in ranked[:2])
    gap = fmean(first) - fmean(second)
    if round(gap, 2) == 0:
        return f"{leader} ties with {follower}."
    lead = f"{leader} leads {follower} by {gap:.2f} points"
    if min(len(first), len(second)) < 2 or stdev(first) + stdev(second) == 0:
        return f"{lead}; a significance test needs two or more seeds that differ."
    from scipy.stats import ttest_ind_from_stats  # ttest_ind warns of a closed-form row, whose seeds all agree

    moments = [figure for values in (first, second) for figure in (fmean(values), stdev(values), len(values))]
    return f"{lead} (Welch's t-test, p = {ttest_ind_from_stats(*moments, equal_var=False).pvalue:.2g})."


def paired(record: dict[str, Any]) -> list[list[float]]:
    """The values of the two columns in ``correlate``, over every run of every row."""
    paths = [record["columns"][heading] for heading in record["correlate"]]
    return [[value for row in summaries(record) for value in row.values(path)] for path in paths]


def correlation(record: dict[str, Any]) -> str:
    first, second = paired(record)
    if len(first) != len(second) or min(len(set(first)), len(set(second))) < 3:
        return ""
    from scipy.stats import spearmanr

    found, names = spearmanr(first, second), " and ".join(record["correlate"])
    return f"Spearman's ρ between {names} is {found.statistic:.2f} (p = {found.pvalue:.2g}, {len(first)} runs)."
