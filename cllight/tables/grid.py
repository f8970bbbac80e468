"""Run a table's cells, and keep what they gave in ``table.json``."""

import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cllight.errors import CllightError, require
from cllight.files import write_text
from cllight.tables.spec import Row, Settings, Table
from cllight.tables.workers import WorkerDied, Workers

FORMAT = 1
Cell = dict[str, Any]  # a run's results, or {"status": "failed" or "diverged", "reason": ...}


class Job(NamedTuple):
    arguments: list[str]
    tuning: bool  # a tuning run holds out validation data even where its benchmark does not


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        require(record["format"] <= FORMAT, f"{path} was written by a newer cllight; upgrade to open it")
    except (ValueError, KeyError, TypeError) as error:
        raise CllightError(f"{path} is damaged; delete it, and it is rebuilt from the finished cells") from error
    return record


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_text(path, json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n")


class Grid:
    """Rows that an earlier call ran, and that have not changed since, stay in the table."""

    def __init__(self, table: Table, options: Sequence[str], protocol: Sequence[str], path: Path) -> None:
        self.table, self.options, self.path = table, list(options), path
        earlier = read_record(path)["rows"] if path.exists() else {}
        self.rows: dict[str, dict[str, Any]] = {}
        for name, row in table.rows.items():
            signature = hashlib.sha256((row.signature() + repr(protocol)).encode()).hexdigest()[:12]
            kept = earlier[name] if earlier.get(name, {}).get("signature") == signature else {}
            described = {"label": row.label, "published": row.published, "series": row.series, "x": row.x}
            self.rows[name] = {"chosen": {}, "tuning": [], "cells": {}} | kept | described | {"signature": signature}
        short = [f"{name} {value}" for name, value in table.short.items()]
        self.record = {
            "format": FORMAT,
            "title": table.title,
            "note": table.note,
            "changes": ", ".join([*short, *protocol]),  # to the table's own protocol
            "columns": table.columns,
            "correlate": table.correlate,
            "x_label": table.x_label,
            "rows": self.rows,
        }

    def run(self, workers: Workers, rows: Sequence[Row], seeds: int) -> int:
        """The number of cells that failed. One that diverges is a finding, not a failure."""
        self.failures = 0
        ready = self._tune(workers, rows)
        jobs = [(row, seed) for seed in range(seeds) for row in ready]
        for (row, seed), cell in workers.map(
            jobs, lambda job: self._job(job[0], self.rows[job[0].name]["chosen"], job[1])
        ):
            cell = self._noted(f"{row.name}, seed {seed}", cell, "acc")
            cells = self.rows[row.name]["cells"]
            # A failure now, such as missing data, does not erase a result from before.
            if cell.get("status") != "failed" or "acc" not in cells.get(str(seed), {}):
                cells[str(seed)] = cell
            self.rows[row.name]["cells"] = dict(sorted(cells.items(), key=lambda item: int(item[0])))
            write_record(self.path, self.record)
        write_record(self.path, self.record)
        return self.failures

    def _tune(self, workers: Workers, rows: Sequence[Row]) -> list[Row]:
        """Choose each row's values on validation data, with seed 0. Returns the rows that can go on."""
        jobs = [(row, index) for row in rows if row.choose for index in range(len(row.candidates()))]
        trials: dict[str, dict[int, Cell]] = {row.name: {} for row, _ in jobs}
        for (row, index), cell in workers.map(
            jobs, lambda job: self._job(job[0], job[0].candidates()[job[1]], 0, True)
        ):
            values = row.candidates()[index]
            cell = self._noted(f"{row.name} with {describe(values)}", cell, "validation_acc")
            kept = {name: cell[name] for name in ("validation_acc", "status", "reason") if name in cell}
            trials[row.name][index] = {"values": values} | kept
        stuck = set()
        for name, by_index in trials.items():
            entry, tried = self.rows[name], [by_index[index] for index in sorted(by_index)]
            failed = [trial for trial in tried if trial.get("status") == "failed"]
            best = max(tried, key=lambda trial: trial.get("validation_acc", -1))
            if failed or "status" in best:
                stuck.add(name)
                entry["cells"] = entry["cells"] or {"0": {key: (*failed, best)[0][key] for key in ("status", "reason")}}
            else:
                entry.update(
                    tuning=tried,
                    chosen=best["values"],
                    cells=entry["cells"] if best["values"] == entry["chosen"] else {},
                )
        return [row for row in rows if row.name not in stuck]

    def _job(self, row: Row, values: Settings, seed: int, tuning: bool = False) -> Job:
        return Job([*row.arguments(values), *self.options, f"--seed_everything={seed}"], tuning)

    def _noted(self, name: str, cell: Cell | WorkerDied, score: str) -> Cell:
        if isinstance(cell, WorkerDied):
            cell = {"status": "failed", "reason": str(cell)}
        self.failures += cell.get("status") == "failed"
        outcome = f"{cell['status']}: {cell['reason']}" if "status" in cell else f"{score} {cell[score]:.2f}"
        print(f"{name}: {outcome}", file=sys.stderr, flush=True)
        return cell


def describe(values: Settings) -> str:
    return ", ".join(f"{name.removeprefix('model.')} {value}" for name, value in values.items())
