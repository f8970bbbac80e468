"""``cllight table``: many fits from one file."""

from collections.abc import Sequence
from pathlib import Path

from cllight.cli.parser import OneLineParser
from cllight.cli.startup import start


def main(arguments: Sequence[str]) -> None:
    parser = OneLineParser("cllight table", "Run rows × seeds from one YAML file. Any other option goes to every fit.")
    parser.add_argument("table", help="a table file, such as configs/tables/ntk_shared_head.yaml")
    parser.add_argument("--seeds", type=int, metavar="N", help="run seeds 0 to N − 1 (default: the table's number)")
    parser.add_argument("--only", nargs="+", metavar="ROW", help="run just these rows")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="cells at a time (default: one for each GPU, else each core)"
    )
    parser.add_argument("--short", action="store_true", help="use the table's reduced protocol")
    parser.add_argument("--logs", type=Path, default=Path("logs"), metavar="DIR", help="where tables/ and cells/ go")
    chosen, options = parser.parse_known_args(arguments)
    start()
    from cllight.tables.run import run_table

    run_table(chosen.table, chosen.only, chosen.seeds, chosen.jobs, chosen.short, chosen.logs, options)
