"""``cllight predict``."""

import csv
import io
import sys
from collections.abc import Sequence

from cllight.cli.parser import OneLineParser
from cllight.cli.startup import start
from cllight.errors import CllightError, require
from cllight.text import for_csv


def main(arguments: Sequence[str]) -> None:
    parser = OneLineParser("cllight predict", "Classify images. Prints CSV: path,label,confidence.")
    parser.add_argument("run", metavar="RUN", help="the learner's folder")
    parser.add_argument("paths", metavar="PATH", nargs="+", help="image files, and folders of them")
    parser.add_argument("--task", metavar="NAME", help="choose only among this task's classes")
    chosen = parser.parse_args(arguments)
    start()
    from cllight.learner.predict import predictions

    answers, unread = predictions(chosen.run, *chosen.paths, task=chosen.task), 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("path", "label", "confidence"))
    for answer in answers:
        if isinstance(answer, CllightError):
            unread += 1
            print(answer, file=sys.stderr)
        else:
            confidence = "" if answer.confidence is None else f"{answer.confidence:.4f}"
            writer.writerow((for_csv(answer.path), for_csv(answer.label), confidence))
    require(not unread, f"{unread} of the files could not be read; they are named above")
