"""Store what this version writes, for ``test_released`` to open in every later one.

Run it once at each release that changes a format: ``python tests/record_release.py tests/released/format-N.tar.xz``.
Method names after that keep the archive to those whose state has changed.
"""

import contextlib
import json
import shutil
import sys
import tarfile
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from support import METHODS, QUIET, SMALL_BACKBONE, Interrupted, blobs, fit, write_classes

import cllight
from cllight.callbacks import TaskCallback
from cllight.runs import saving

NARROW = "--model.network.options={pretrained: false, channels: [4, 4, 4, 8], stem_width: 4}"
LEARNERS = {
    "frozen": [*SMALL_BACKBONE, NARROW],
    "trained": ["-c", "configs/methods/derpp.yaml", "--model.network=support.Tiny", "--data.image_size=8"],
}


class StopInLastTask(TaskCallback):
    def on_train_epoch_start(self, trainer, method):
        if (method.cursor.task, method.cursor.epoch) == (2, 1):
            raise Interrupted


def record(methods):
    np.savez("blobs.npz", **blobs())
    saving.WORK_PER_SAVE = 0
    for method in methods:
        fit(".", f"runs/{method}", method, "--data.first_tasks", 2)
        with contextlib.suppress(Interrupted):
            fit(".", f"runs/{method}", method, "--trainer.callbacks", "__main__.StopInLastTask")
    for name, options in LEARNERS.items():
        cllight.learn(name, write_classes("first", ["ant", "bee"], 8), *options, *QUIET)
        cllight.learn(name, write_classes("second", ["cat"], 8), *QUIET)
        Path(f"{name}.json").write_text(json.dumps([asdict(each) for each in cllight.predict(name, "first", "second")]))
    # The digests in code.json are of the tests themselves, which change.
    for path in (*Path().glob("*/**/accuracy_matrix.png"), *Path().glob("*/**/code.json")):
        path.unlink()


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


if __name__ == "__main__":
    torch.set_num_threads(1)
    target, scratch = Path(sys.argv[1]).resolve(), tempfile.mkdtemp()
    with contextlib.chdir(scratch):
        record(sys.argv[2:] or METHODS)
        with tarfile.open(target, "w:xz") as archive:
            archive.add(".", filter=anonymous)
    shutil.rmtree(scratch)
