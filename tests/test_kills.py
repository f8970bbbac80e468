"""Real processes that are killed, or that run out of disk."""

import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
from support import ROOT, arguments, assert_same_run, fit, results, tensors

from cllight.callbacks import TaskCallback
from cllight.runs import saving


class Sabotage(TaskCallback):
    """Strikes during the second task, at the moment that $MOMENT names."""

    def on_task_start(self, method):
        saving.WORK_PER_SAVE = 0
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
        if os.environ.get("LOCAL_RANK", "0") == os.environ.get("VICTIM", "0"):
            os.kill(os.getpid(), signal.SIGKILL)


def environment(**variables):
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    return os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": path} | variables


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
    done = subprocess.run(command, env=environment(MOMENT=moment), capture_output=True, text=True)
    if moment == "full disk":
        assert "Traceback" not in done.stderr
        assert done.stderr.splitlines()[-1].startswith("cllight: cannot write hit/last.ckpt")
    else:
        assert done.returncode == -signal.SIGKILL, done.stderr
    assert len(results("hit")["matrix"]) == 1
    fit(data, "hit", method)
    fit(data, "whole", method)
    assert_same_run("whole", "hit")


def test_a_killed_rank_stops_the_others_and_two_nodes_finish_the_run(data):
    """Lightning's own launcher starts the first two ranks, and torchrun the second two."""
    options = arguments(data, "hit", "lss_sgp", "--trainer.precision=64-true", "--trainer.strategy=ddp")
    command = [sys.executable, "-m", "cllight", "fit", *options, "--trainer.devices=2"]
    # The pipes close only when both ranks are gone.
    done = subprocess.run(
        [*command, "--trainer.callbacks=test_kills.Sabotage"],
        env=environment(MOMENT="step", VICTIM="1"),
        capture_output=True,
        timeout=200,
    )
    assert done.returncode and len(results("hit")["matrix"]) == 1

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    command = [f"--master-port={port}", "-m", "cllight", "fit", *options, "--trainer.num_nodes=2"]
    nodes = [subprocess.Popen([*launch, f"--node-rank={node}", *command], env=environment()) for node in (0, 1)]
    try:
        assert [node.wait(200) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    fit(data, "whole", "lss_sgp", "--trainer.precision=64-true")
    weights = [{name: each for name, each in tensors(run).items() if "net." in name} for run in ("hit", "whole")]
    torch.testing.assert_close(*weights, rtol=1e-7, atol=1e-8)
    assert results("hit")["matrix"] == results("whole")["matrix"] and results("hit")["device"]["ranks"] == 2
