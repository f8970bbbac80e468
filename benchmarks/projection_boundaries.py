"""Time the task boundaries of a whole Split CIFAR-100 run beside one epoch, and report its peak memory."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import print_heading, print_row


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other option goes to every fit.")
    parser.add_argument("--methods", nargs="+", default=["gpm", "sgp"])
    chosen, options = parser.parse_known_args()
    print_heading(
        "Method", "Epoch, s", "Slowest boundary without testing", "Mean with testing", "Last with testing", "Peak MB"
    )
    for method in chosen.methods:
        with tempfile.TemporaryDirectory() as run:
            files = ["-c", "configs/benchmarks/split_cifar100.yaml", "-c", f"configs/methods/{method}.yaml"]
            command = [
                sys.executable,
                "-m",
                "cllight",
                "fit",
                *files,
                "--model.epochs=1",
                f"--trainer.default_root_dir={run}",
            ]
            subprocess.run([*command, *options], check=True, capture_output=True)
            results = json.loads(Path(run, "results.json").read_text())
        epochs, boundaries, tests = (
            [task[f"{name}_seconds"] for task in results["tasks"]] for name in ("train", "boundary", "test")
        )
        slowest = max(boundary - test for boundary, test in zip(boundaries, tests, strict=True))
        seconds = statistics.median(epochs), slowest, statistics.mean(boundaries), boundaries[-1]
        print_row(method, *(f"{figure:.1f}" for figure in seconds), f"{results['peak_memory_bytes'] / 2**20:.0f}")


if __name__ == "__main__":
    main()
