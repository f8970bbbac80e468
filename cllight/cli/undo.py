"""``cllight undo``."""

from collections.abc import Sequence

from cllight.cli.parser import OneLineParser
from cllight.cli.startup import start


def main(arguments: Sequence[str]) -> None:
    parser = OneLineParser(
        "cllight undo", "Forget the last task learnt. If it is the only one, the learner is set aside."
    )
    parser.add_argument("run", metavar="RUN", help="the learner's folder")
    chosen = parser.parse_args(arguments)
    start()
    from cllight.learner.learn import undo

    print(f"forgot {undo(chosen.run)}")
