"""Make a short spell on a GPU count: its tests, the step benchmark, then the table cells that are worth most.

Run it again to go on. Cells that docs/results/ already holds are not repeated, so the next machine needs nothing from
this one but what `make results` has merged.
"""

import argparse
import subprocess
import sys
import time
from itertools import count, product
from pathlib import Path

from cllight.cli.table import seconds_in
from cllight.files import write_text
from cllight.tables.record import has_finding, recorded_rows
from cllight.tables.run import UNFINISHED
from cllight.tables.spec import read_table
from cllight.tables.workers import OutOfTime

ROOT = Path(__file__).parent.parent
CHECKS = {
    "tests.txt": ["-m", "pytest", "--quiet", "-m", "gpu", "--numprocesses", "auto", "--maxprocesses", "12"],
    "steps.md": ["benchmarks/projection_steps.py", "--ranks", "middle"],
}
# One seed of each table, in this order, comes before a second seed of any.
TABLES = [
    f"lss_{kind}{benchmark}"
    for benchmark in ("cifar100", "superclass", "miniimagenet")
    for kind in ("", "ablation_", "lambda_", "soft_")
]
FIRST_ROWS = ("trgp", "lss_trgp", "sgp", "lss_sgp")  # the paper's headline
SECONDS_TO_FINISH = 15  # for the cells to save and the table to be written


def run_check(arguments, report, deadline):
    """Its report is written only if it passes, so a check that failed or was cut short runs again."""
    if report.exists():
        return
    try:
        done = subprocess.run(
            [sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, timeout=deadline - time.monotonic()
        )
    except subprocess.TimeoutExpired:
        raise OutOfTime from None
    print(done.stdout, flush=True)
    if done.returncode:
        sys.exit(f"{done.stderr}{' '.join(arguments)} failed, so no cell was run")
    write_text(report, done.stdout)


def missing_rows(path, seed, logs, tuned):
    """The rows, with or without ``choose``, that lack this seed under their present settings; the headline's first."""
    table = read_table(path)
    sources = (ROOT / f"docs/results/{table.name}.json", logs / "tables" / table.name / "table.json")
    records = [recorded_rows(source) for source in sources]
    missing = [
        name
        for name, row in table.rows.items()
        if bool(row.choose) == tuned
        and not any(has_finding(record.get(name), row.signature(), seed) for record in records)
    ]
    return sorted(missing, key=lambda name: name not in FIRST_ROWS)


def run_tables(paths, logs, options, deadline):
    """The tables in which a cell failed, as for want of data. They get no further seeds."""
    failed = []
    for seed in count():
        paths = [path for path in paths if path not in failed and seed < read_table(path).seeds]
        if not paths:
            return failed
        # A tuned row records nothing until all its candidates have run, so it follows the others.
        for path, tuned in product(paths, (False, True)):
            if not (rows := missing_rows(path, seed, logs, tuned)):
                continue
            minutes = (deadline - time.monotonic() - SECONDS_TO_FINISH) / 60
            if minutes <= 0:
                raise OutOfTime
            command = ["-m", "cllight", "table", path, "--only", *rows, f"--seed={seed}", f"--logs={logs}"]
            status = subprocess.call([sys.executable, *command, f"--time-limit={minutes:.3f}", *options])
            if status == UNFINISHED:
                raise OutOfTime
            failed += [path] if status and path not in failed else []


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other option goes to table.", allow_abbrev=False)
    parser.add_argument("--time-limit", type=seconds_in, required=True, metavar="TIME", help="minutes, or H:MM:SS")
    parser.add_argument("--tables", nargs="+", default=[f"configs/tables/{name}.yaml" for name in TABLES])
    parser.add_argument("--logs", type=Path, default=Path("logs"), metavar="DIR")
    chosen, options = parser.parse_known_args(arguments)
    deadline = time.monotonic() + chosen.time_limit
    keep = f"Keep {chosen.logs / 'gpu'} and {chosen.logs / 'tables'}; make results merges the tables"
    try:
        for name, check in CHECKS.items():
            run_check(check, chosen.logs / "gpu" / name, deadline)
        failed = run_tables(chosen.tables, chosen.logs, options, deadline)
    except OutOfTime:
        print(f"The time is up, and the same command goes on. {keep}", file=sys.stderr)
        sys.exit(UNFINISHED)
    if failed:
        sys.exit(f"Cells failed in {', '.join(failed)}, for the reasons above. {keep}")
    print(f"Every cell has run. {keep}", file=sys.stderr)


if __name__ == "__main__":
    main()
