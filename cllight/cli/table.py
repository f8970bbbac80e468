"""``cllight table``: many fits from one file."""

import argparse
import gc
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from cllight.cli.parser import OneLineParser
from cllight.errors import require, require_positive
from cllight.files import write_text
from cllight.fitting.identity import decides_results
from cllight.runs.folder import RunFolder
from cllight.runs.machine import usable_cores
from cllight.runs.plots import save_figure
from cllight.tables.cells import run_cell
from cllight.tables.figures import draw_table
from cllight.tables.grid import Grid
from cllight.tables.render import to_csv, to_latex, to_markdown
from cllight.tables.spec import read_table
from cllight.tables.workers import Workers


def parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = OneLineParser("cllight table", "Run rows × seeds from one YAML file. Any other option goes to every fit.")
    parser.add_argument("table", help="a table file, such as configs/tables/ntk_shared_head.yaml")
    parser.add_argument("--seeds", type=int, metavar="N", help="run seeds 0 to N − 1 (default: the table's number)")
    parser.add_argument("--only", nargs="+", metavar="ROW", help="run just these rows")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="cells at a time (default: one for each GPU, else each core)"
    )
    parser.add_argument("--short", action="store_true", help="use the table's reduced protocol")
    parser.add_argument("--logs", type=Path, default=Path("logs"), metavar="DIR", help="where tables/ and cells/ go")
    return parser.parse_known_args(arguments)


def main(arguments: Sequence[str]) -> None:
    chosen, options = parse(arguments)
    require_positive(seeds=chosen.seeds, jobs=chosen.jobs)
    table = read_table(chosen.table, chosen.short)
    unknown = [name for name in chosen.only or () if name not in table.rows]
    require(not unknown, f"{chosen.table} has no row {', '.join(unknown)}; its rows are {', '.join(table.rows)}")
    rows, seeds = [table.rows[name] for name in dict.fromkeys(chosen.only or table.rows)], chosen.seeds or table.seeds
    settings = [each.replace("=", " ", 1) for each in re.split(r"(?:^| )--?(?=[a-z])", " ".join(options))[1:]]
    names = [setting.partition(" ")[0] for setting in settings]
    require(
        not {"seed_everything", "trainer.default_root_dir"} & set(names),
        "a table chooses its own seeds and folders: use --seeds and --logs",
    )
    protocol = [
        setting
        for setting, name in zip(settings, names, strict=True)
        if decides_results(name) or name == "data.first_tasks"
    ]
    folder = chosen.logs / "tables" / (table.name + "-short" * chosen.short + "-changed" * bool(protocol))

    cells = max(len(rows) * seeds, sum(len(row.candidates()) for row in rows))
    jobs = min(cells, chosen.jobs or torch.cuda.device_count() or usable_cores())
    work = partial(run_cell, chosen.logs / "cells", max(1, min(torch.get_num_threads(), usable_cores() // jobs)))
    with RunFolder(folder).locked():
        grid = Grid(table, options, protocol, folder / "table.json")
        gc.freeze()  # keeps each cell's collection from walking the imported libraries
        with Workers(work, jobs) as workers:
            failures = grid.run(workers, rows, seeds)
        for suffix, render in {"md": to_markdown, "csv": to_csv, "tex": to_latex}.items():
            write_text(folder / f"table.{suffix}", render(grid.record))
        if figure := draw_table(grid.record):
            save_figure(figure, folder / "table.png")
    print(to_markdown(grid.record))
    print(f"saved in {folder}: table.md, table.csv, table.tex, table.png", file=sys.stderr)
    require(not failures, f"{failures} of the cells failed, for the reasons above")
