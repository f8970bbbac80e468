"""Choose each row's values and run its seeds."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cllight.errors import require
from cllight.tables.code import OneVersion, without_edited_rows
from cllight.tables.record import (
    FORMAT,
    Cell,
    Entry,
    Record,
    recorded_rows,
    report_outdated,
    with_earlier_cells,
    write_record,
)
from cllight.tables.schema import Row, Settings, Table
from cllight.tables.workers import WorkerDied, Workers


class Job(NamedTuple):
    arguments: list[str]
    tuning: bool  # a tuning run holds out validation data even where its benchmark does not
    discard: bool = False  # throw the cell away, and run nothing


class Grid:
    """Rows that an earlier call ran, and that have not changed since, stay in the table."""

    def __init__(self, table: Table, options: Sequence[str], protocol: Sequence[str], path: Path) -> None:
        self.options, self.path, self.one_version = list(options), path, OneVersion()
        self.earlier = without_edited_rows(path, recorded_rows(path))
        self.rows = {name: _blank_entry(row, protocol) for name, row in table.rows.items()}
        short = [f"{name} {value}" for name, value in table.short.items()]
        self.record: Record = {}  # once the cells begin
        self.this_call = {
            "format": FORMAT,
            "title": table.title,
            "note": table.note,
            "changes": ", ".join([*short, *protocol]),  # to the table's own protocol
            "columns": table.columns,
            "correlate": table.correlate,
            "x_label": table.x_label,
            "rows": self.rows,
        }

    def run(self, workers: Workers, rows: Sequence[Row], seeds: Sequence[int]) -> int:
        """The number of cells that failed. One that diverges is a finding, not a failure."""
        self.failures = 0
        report_outdated(self.path, self.this_call, self.earlier)
        self._save()
        ready = self._tune(workers, rows)
        jobs = [(row, seed) for seed in seeds for row in ready]
        for (row, seed), cell in workers.map(
            jobs, lambda job: self._job(job[0], self.rows[job[0].name]["chosen"], job[1])
        ):
            self.rows[row.name]["cells"][str(seed)] = self._reported(f"{row.name}, seed {seed}", cell, "acc")
            self._save()
        self._save()
        return self.failures

    def discard(self, workers: Workers, rows: Sequence[Row], seeds: Sequence[int]) -> None:
        """All at once, so that a later call without ``--restart`` cannot find an old cell. Tuning goes with seed 0."""
        jobs = []
        for row in rows:
            earlier = self.earlier.get(row.name, {"cells": {}})
            earlier["cells"] = {seed: cell for seed, cell in earlier["cells"].items() if int(seed) not in seeds}
            chosen = [earlier["chosen"]] if earlier.get("chosen") in row.candidates() else row.candidates()
            jobs += [self._job(row, values, seed) for values in chosen for seed in seeds]
            jobs += [self._job(row, values, 0, True) for values in row.candidates() if row.choose and 0 in seeds]
        self._save()
        for _, outcome in workers.map(jobs, lambda job: job._replace(discard=True)):
            reason = str(outcome) if isinstance(outcome, WorkerDied) else outcome.get("reason")
            require(not reason, f"cannot restart: {reason}")

    def _save(self) -> None:
        self.record = with_earlier_cells(self.this_call, self.earlier)
        write_record(self.path, self.record)

    def _tune(self, workers: Workers, rows: Sequence[Row]) -> list[Row]:
        """Choose each row's values on validation data, with seed 0. Returns the rows that can go on."""
        jobs = [(row, index) for row in rows if row.choose for index in range(len(row.candidates()))]
        trials: dict[str, dict[int, Cell]] = {row.name: {} for row, _ in jobs}
        for (row, index), cell in workers.map(
            jobs, lambda job: self._job(job[0], job[0].candidates()[job[1]], 0, True)
        ):
            values = row.candidates()[index]
            cell = self._reported(f"{row.name} with {describe(values)}", cell, "validation_acc")
            kept = {name: cell[name] for name in ("validation_acc", "status", "reason", "code") if name in cell}
            trials[row.name][index] = {"values": values} | kept
        stuck = set()
        for name, by_index in trials.items():
            entry, tried = self.rows[name], [by_index[index] for index in sorted(by_index)]
            failed = [trial for trial in tried if trial.get("status") == "failed"]
            best = max(tried, key=lambda trial: trial.get("validation_acc", -1))
            if failed or "status" in best:
                stuck.add(name)
                entry["cells"] = {"0": {key: value for key, value in (*failed, best)[0].items() if key != "values"}}
            else:
                entry.update(tuning=tried, chosen=best["values"])
        return [row for row in rows if row.name not in stuck]

    def _job(self, row: Row, values: Settings, seed: int, tuning: bool = False) -> Job:
        return Job([*row.arguments(values, self.options), f"--seed_everything={seed}"], tuning)

    def _reported(self, name: str, cell: Cell | WorkerDied, score: str) -> Cell:
        if isinstance(cell, WorkerDied):
            cell = {"status": "failed", "reason": str(cell)}
        cell = self.one_version.checked(cell)
        self.failures += cell.get("status") == "failed"
        outcome = f"{cell['status']}: {cell['reason']}" if "status" in cell else f"{score} {cell[score]:.2f}"
        print(f"{name}: {outcome}", file=sys.stderr, flush=True)
        return cell


def _blank_entry(row: Row, protocol: Sequence[str]) -> Entry:
    described = {"label": row.label, "published": row.published, "series": row.series, "x": row.x}
    return {"chosen": {}, "tuning": [], "cells": {}} | described | {"signature": row.signature(protocol)}


def describe(values: Settings) -> str:
    return ", ".join(f"{name.removeprefix('model.')} {value}" for name, value in values.items())
