"""``cllight test``."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cllight.cli.parser import OneLineParser, add_listing_options, add_plot_options, chosen_columns, plot_file
from cllight.cli.startup import start

if TYPE_CHECKING:
    from cllight.learner.scorecard import Scorecard


def main(arguments: Sequence[str]) -> None:
    parser = OneLineParser("cllight test", "Score a run on its own test sets, or a learner on FOLDER.")
    parser.add_argument("run", metavar="RUN", help="a run's or a learner's folder, or a checkpoint")
    parser.add_argument("folder", metavar="FOLDER", nargs="?", help="a folder for each class, or a CSV file")
    parser.add_argument("--json", action="store_true", help="print JSON, with the confusion matrix")
    parser.add_argument("--task", metavar="NAME", help="choose only among this task's classes")
    parser.add_argument("--data.root", dest="root", metavar="PATH", help="where a benchmark's data has moved to")
    add_listing_options(parser)
    add_plot_options(parser, "under logs/tests/ for a FOLDER, and else nowhere")
    chosen = parser.parse_intermixed_args(arguments)
    start()
    from cllight.learner.destinations import CONFUSION_PLOT, CONFUSION_SOFTWARE
    from cllight.learner.pictures import draw_confusion
    from cllight.learner.testing import test
    from cllight.runs.plots import save_figure

    plot = plot_file(chosen, "tests") if chosen.folder else chosen.plot
    if plot:
        CONFUSION_PLOT.require_place(plot, chosen.force)
    card = test(
        chosen.run,
        chosen.folder,
        task=chosen.task,
        data_root=chosen.root,
        skip_problems=chosen.skip_problems,
        columns=chosen_columns(chosen),
    )
    if plot:
        CONFUSION_PLOT.require_place(plot, chosen.force)  # the test takes a while
        save_figure(draw_confusion(card), plot, CONFUSION_SOFTWARE)  # before printing, which a closed pipe would end
    if chosen.json:
        _print_json(card)
    else:
        _print_card(card)
    if plot:
        print(f"plot saved in {plot}", file=sys.stderr)


def _print_json(card: "Scorecard") -> None:
    """The confusion goes out a row at a time, since it may have a hundred million entries."""
    others = {name: value for name, value in vars(card).items() if name != "confusion"}
    print(json.dumps(others, default=vars).removesuffix("}"), end=', "confusion": [')
    for place, row in enumerate(card.confusion):
        print(", " * bool(place), json.dumps(row), sep="", end="")
    print("]}")


def _print_card(card: "Scorecard") -> None:
    from cllight.runs.results import metrics_line

    heading, score, rows = ("task", "accuracy", card.tasks) if card.tasks else ("class", "recall", card.classes)
    width = max(len(heading), *(len(row.name) for row in rows))
    print(f"{heading:<{width}}  images  {score:>8}")
    for row in rows:
        print(f"{row.name:<{width}}  {row.images:>6}  {'-' if row.accuracy is None else f'{row.accuracy:.2f}%':>8}")
    print(f"accuracy {card.accuracy:.2f}%  balanced {card.balanced_accuracy:.2f}%")
    if line := metrics_line(vars(card)):
        print(line)
