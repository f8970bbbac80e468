"""Real processes that are killed, or that run out of disk."""

import os
import signal
import subprocess
import sys

import pytest
import torch
from support import ROOT, arguments, assert_same_run, fit, results

from cllight.callbacks import TaskCallback, checkpoints


class Sabotage(TaskCallback):
    """Strikes during the second task, at the moment that $MOMENT names."""

    def on_task_start(self, method):
        checkpoints.WORK_PER_SAVE = 0
        self.moment = os.environ["MOMENT"] if method.cursor.task == 1 else None
        if self.moment == "writing":
            torch.save = lambda _, stream: (stream.write(b"half a checkpoint"), stream.flush(), self.kill())
        if self.moment == "full disk":
            import resource

            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    def on_train_batch_end(self, trainer, method, outputs, batch, index):
        if self.moment == "step" and method.cursor.epoch == 1:
            self.kill()

    def on_task_end(self, method):
        if self.moment == "boundary":
            self.kill()

    def on_task_recorded(self, method):
        if self.moment == "before results":
            self.kill()

    def kill(self):
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("moment", "method"),
    [
        ("step", "derpp"),
        ("boundary", "lss_trgp"),
        ("writing", "spectral"),
        ("before results", "si"),
        ("full disk", "sgp"),
    ],
)
def test_the_same_command_finishes_the_run(data, moment, method):
    command = [
        sys.executable,
        "-m",
        "cllight",
        "fit",
        *arguments(data, "hit", method, "--trainer.callbacks", "test_kills.Sabotage"),
    ]
    environment = os.environ | {"MOMENT": moment, "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if moment == "full disk":
        assert "Traceback" not in done.stderr
        assert done.stderr.splitlines()[-1].startswith("cllight: cannot write hit/last.ckpt")
    else:
        assert done.returncode == -signal.SIGKILL, done.stderr
    assert len(results("hit")["matrix"]) == 1
    fit(data, "hit", method)
    fit(data, "whole", method)
    assert_same_run("whole", "hit")
