"""``cllight predict``."""

import csv
import io
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cllight.cli.parser import OneLineParser
from cllight.cli.startup import loading_libraries
from cllight.errors import CllightError, require
from cllight.text import for_csv

if TYPE_CHECKING:
    from cllight.serving.predictor import Prediction

KNOWN, UNKNOWN = "known", "none of these"


def main(arguments: Sequence[str]) -> None:
    parser = OneLineParser("cllight predict", "Classify images. Prints CSV: path,label,confidence.")
    parser.add_argument("run", metavar="RUN", help="the learner's folder")
    parser.add_argument("paths", metavar="PATH", nargs="+", help="image files, and folders of them")
    parser.add_argument("--task", metavar="NAME", help="choose only among this task's classes")
    parser.add_argument("--top", metavar="K", type=int, help="give the K likeliest classes, in further columns")
    parser.add_argument("--unknown", action="store_true", help=f'answer "{UNKNOWN}" for an image unlike any class')
    parser.add_argument(
        "--keep", metavar="PERCENT", type=float, help="the share of known images that --unknown still names (95)"
    )
    parser.add_argument("--trust", action="store_true", help="let the learner run any code that it names or brings")
    chosen = parser.parse_args(arguments)
    with loading_libraries():
        from cllight.learner.predict import predictions

        options = {name: getattr(chosen, name) for name in ("task", "top", "unknown", "keep", "trust")}
        question, answers = predictions(chosen.run, *chosen.paths, **options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    writer, unread = csv.writer(sys.stdout, lineterminator="\n"), 0
    further = [f"{name}_{place}" for place in range(2, question.top + 1) for name in ("label", "confidence")]
    writer.writerow(["path", "label", "confidence", *further] + ["verdict"] * chosen.unknown)
    for answer in answers:
        if isinstance(answer, CllightError):
            unread += 1
            print(answer, file=sys.stderr)
        else:
            verdict = UNKNOWN if answer.unknown else KNOWN
            writer.writerow(_cells(answer, question.top) + [verdict] * chosen.unknown)
    require(not unread, f"{unread} of the files could not be read; they are named above")


def _cells(answer: "Prediction", top: int) -> list[str]:
    cells = [for_csv(answer.path or "")]
    alone = [(answer.label, answer.confidence)] * max(top, 1)  # "none of these" leaves every column empty
    for label, confidence in answer.top if answer.top else alone:
        cells += [for_csv(label or ""), "" if confidence is None else f"{confidence:.4f}"]
    return cells
