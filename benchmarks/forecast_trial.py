"""Would a trial on the linearised network forecast better than ``forecast --quick``, at the same cost or at any?"""

import argparse
import logging
import tempfile
from importlib import import_module
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from common import print_heading, print_row
from forecast_error import CASES, largest_error, timed, write_tasks

import cllight
from cllight.callbacks import TaskCallback
from cllight.learner.assessment import assess

FORECAST = import_module("cllight.learner.forecast")
STEP_COST = 1.65  # the products in the CNN's linearised step, against a plain one
SHARE, HASTE = FORECAST.REHEARSED_SHARE, FORECAST.ADAM_HASTE
TRIALS = {  # the share of the steps, and the factor on Adam's rate
    "Trial at equal cost": (SHARE / STEP_COST, HASTE),
    "The same, at a higher rate": (SHARE / STEP_COST, HASTE * STEP_COST),
    "Trial of every step": (1.0, 1.0),
}


class Foreseen(Exception):
    pass


class Foresee(TaskCallback):
    """Ends the rehearsal before its first real step."""

    def on_task_ready(self, method):
        raise Foreseen(method.learn_in_advance("network", self, lambda: assess(method, method.stream)[1]).outputs)


def by_trial(run, folder, *options, share, haste, **keywords):
    """The accuracy on each task."""
    shorten = FORECAST._shorten

    def shorten_and_foresee(fit):
        shorten(fit)
        fit.trainer.callbacks.append(Foresee())

    with patch.multiple(FORECAST, REHEARSED_SHARE=share, ADAM_HASTE=haste, _shorten=shorten_and_foresee):
        try:
            cllight.forecast(run, folder, *options, quick=True, **keywords)
        except Foreseen as foreseen:
            return [answers.accuracy() for answers in foreseen.args[0]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=[case for case in CASES if "CNN" in case], choices=CASES)
    chosen = parser.parse_args()
    logging.getLogger("cllight").setLevel(logging.ERROR)
    print_heading("Learner", "`--quick`", *TRIALS)
    rows = []
    with tempfile.TemporaryDirectory() as root:
        *old, new = write_tasks(Path(root), first_label=50, each=100)
        for case in chosen.cases:
            (network, method), run = CASES[case], Path(root, "runs", case)
            for folder in old:
                timed(cllight.learn, run, folder, *network, "-c", f"configs/methods/{method}.yaml")
            quick, seconds = timed(cllight.forecast, run, new, quick=True)
            trials = [timed(by_trial, run, new, share=share, haste=haste) for share, haste in TRIALS.values()]
            scores, _ = timed(cllight.learn, run, new)
            rows.append([(largest_error(quick, scores), seconds)])
            for accuracies, seconds in trials:
                pairs = zip(accuracies, scores[:-1], strict=False)
                rows[-1].append((max(abs(accuracy - score.after) for accuracy, score in pairs), seconds))
            print_row(case, *(f"{error:.1f} in {seconds:.1f} s" for error, seconds in rows[-1]))
    print_row("Mean error", *(f"{fmean(error for error, _ in column):.1f}" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
