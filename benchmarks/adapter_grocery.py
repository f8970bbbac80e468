"""best_adapter beside the frozen learner's method on Grocery Store, with the settings of the Signs benchmark."""

import argparse
import tempfile
from pathlib import Path

import photo_sets

from cllight.runs.fit import Fit

ROWS = {
    "whitened_means": ["-c", "configs/methods/whitened_means.yaml"],
    "centres": ["-c", "configs/methods/whitened_means.yaml", "--model.network.readout=centres"],
    "best_adapter": ["-c", "configs/methods/best_adapter.yaml"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grocery", type=Path, help="the folder that holds dataset/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="each is a class order")
    parser.add_argument("--size", type=int, default=112, help="the side of the images")
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=ROWS)
    arguments = parser.parse_args()
    splits = photo_sets.grocery(arguments.grocery)
    with tempfile.TemporaryDirectory() as scratch:
        for split in ("train", "test"):
            for path, name in splits[split]:
                link = Path(scratch, "grocery", split, name, path.name)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path.resolve())
        options = [f"--data.root={scratch}", "--data.name=grocery", "--data.task_sizes=[17,16,16,16,16]"]
        options += [f"--data.image_size={arguments.size}", f"--model.network.image_size={arguments.size}"]
        options += [f"--trainer.{name}=false" for name in ("logger", "enable_progress_bar", "enable_checkpointing")]
        for seed in arguments.seeds:
            for method in arguments.rows:
                files = ["-c", "configs/benchmarks/adapters_signs.yaml", *ROWS[method]]
                run = [f"--seed_everything={seed}", f"--trainer.default_root_dir={scratch}/{method}-{seed}"]
                results = Fit([*files, *options, *run]).run().results()
                print(f"{method}, seed {seed}: ACC {results['acc']:.2f}", flush=True)


if __name__ == "__main__":
    main()
