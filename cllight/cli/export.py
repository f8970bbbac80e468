"""``cllight export``."""

from collections.abc import Sequence

from cllight.cli.parser import OneLineParser
from cllight.cli.startup import start


def main(arguments: Sequence[str]) -> None:
    parser = OneLineParser("cllight export", "Write the learner as a torch.export program that runs without cllight.")
    parser.add_argument("run", metavar="RUN", help="the learner's folder")
    parser.add_argument("file", metavar="FILE", help="such as model.pt2")
    parser.add_argument("--task", metavar="NAME", help="export only this task's classes")
    chosen = parser.parse_args(arguments)
    start()
    from cllight.learning.export import export

    export(chosen.run, chosen.file, chosen.task)
    print(f"saved in {chosen.file}")
