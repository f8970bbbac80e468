"""Store learners that format 2 scored on their training images or calibrated on one class, for ``test_released``.

It has to run on that release: ``PYTHONPATH=CHECKOUT_OF_044a741 python tests/record_small_classes.py``.
"""

import contextlib
import json
import tarfile
import tempfile
from dataclasses import asdict
from pathlib import Path

from record_release import NARROW, anonymous
from support import QUIET, ROOT, SMALL_BACKBONE, write_classes

import cllight

ARCHIVE = ROOT / "tests/released/small-classes/format-2.tar.xz"
PIXELS = ["--model.network=cllight.networks.MLP", "--model.network.hidden=[]", "--data.image_size=2"]
SMALL_TASKS = [{"ant": 3, "bee": 2}, {"ant": 8, "bee": 8}, {"ant": 2, "bee": 2}, {"cat": 8}, {"dog": 3}]
LEARNERS = {
    "one class first": (PIXELS, [{"ant": 20}, {"bee": 20}, {"cat": 20}]),
    "small": (PIXELS, SMALL_TASKS),
    "small and trained": ([*PIXELS, "-c", "configs/methods/er.yaml"], SMALL_TASKS),
    "keeps nothing": ([*PIXELS, "--data.held_out=0"], [{"ant": 8}, {"bee": 8}]),
    "unfrozen": ([*SMALL_BACKBONE, NARROW, "--model.network.unfrozen_blocks=1"], [{"ant": 8, "bee": 8}]),
}


def write_tasks(name):
    return [
        write_classes(f"images/{name}/{task}", counts, start=100 * task)
        for task, counts in enumerate(LEARNERS[name][1])
    ]


if __name__ == "__main__":
    ARCHIVE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), tarfile.open(ARCHIVE, "w:xz") as archive:
        for name, (options, _) in LEARNERS.items():
            for folder in write_tasks(name):
                cllight.learn(name, folder, *options, *QUIET)
            answers = [asdict(each) for each in cllight.predict(name, f"images/{name}")]
            Path(name, "answers.json").write_text(json.dumps(answers))
            archive.add(name, filter=anonymous)
