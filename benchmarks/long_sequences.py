"""Compare each method's tenth task with its hundredth, on the MLP with a head for each two-class task.

A cell is the figure around task 10, then around task 100. Saving is the share of the run in checkpoints and logs.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from common import METHODS, SavingClock, StepClock, print_heading, print_row, run_fit, untested_boundary, write_noise

TASKS, AROUND = 100, 3
# At their defaults, these two would take most of the time.
LIGHTER = {"ranpac": ["--model.width=512"], "ogd": ["--model.examples=20"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other option goes to every fit.")
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    chosen, options = parser.parse_known_args()
    print_heading(
        "Method", "Step, ms", "Boundary, ms", "Testing a task, ms", "State, MB", "Peak grows, MB", "Run, s", "Saving"
    )
    with tempfile.TemporaryDirectory() as root:
        write_noise(Path(root), "mnist", 2 * TASKS, 64, 16)
        for method in chosen.methods:
            settings = f"--data.name=mnist --data.root={root} --data.scenario=task --data.tasks={TASKS}"
            settings += " --data.batch_size=32 --model.epochs=1 --model.optimizer=sgd --model.lr=0.001"
            arguments = [*settings.split(), "-c", f"configs/methods/{method}.yaml", *LIGHTER.get(method, ()), *options]
            steps, saving = StepClock(), SavingClock()
            history = run_fit(arguments, steps, saving, saving=True)
            figures = [
                [
                    1000 * statistics.median(steps.steps[task] or [0]),
                    1000 * (untested_boundary(record) - saving.in_task[task]),
                    1000 * record["test_seconds"] / (task + 1),
                    record["state_bytes"] / 2**20,
                ]
                for task, record in enumerate(history)
            ]
            early, late = (
                map(statistics.median, zip(*figures[end - AROUND : end], strict=True)) for end in (11, TASKS)
            )
            cells = [f"{one:.1f} → {two:.1f}" for one, two in zip(early, late, strict=True)]
            growth = (history[-1]["peak_memory_bytes"] - history[9]["peak_memory_bytes"]) / 2**20
            print_row(
                method,
                *cells,
                f"{growth:.0f}",
                f"{saving.run_seconds:.0f}",
                f"{saving.seconds / saving.run_seconds:.0%}",
            )


if __name__ == "__main__":
    main()
