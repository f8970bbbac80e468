"""Faults planted in cllight, which the simulated device must notice, or the GPU tests would prove nothing on it."""

import pytest
import torch
from support import arguments, fit, tensors
from test_gpu import ForbidWaiting
from test_gpu_features import convolutions

from cllight.accelerate.graphs import StepGraphs
from cllight.methods import Method
from cllight.ntk import agreement
from cllight.runs.fit import Fit

simulated = getattr(torch.cuda, "simulated", False)
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not simulated, reason="tests the simulated device")]
GPU = ("--trainer.accelerator=cuda", "--data.batch_size=6", "--model.cuda_graphs=false")
CHANGING_RATE = (*GPU, "--model.schedule=cosine", "--model.epochs=3", "--data.first_tasks=1")


def test_a_tensor_left_on_the_cpu(data, monkeypatch):
    monkeypatch.setattr("cllight.spaces.projector._identity", lambda basis: torch.eye(len(basis)))
    with pytest.raises(RuntimeError, match="on the same device"):
        fit(data, "run", "gpm", *GPU)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (lambda value: value.sum().item(), "synchronizing"),
        (lambda value: value[value > 0], "synchronizing"),
        (lambda value: value.cpu(), "synchronizing"),
        (lambda value: value.numpy(), "NumPy"),
        (lambda value: value.normal_(generator=torch.Generator()), "CPU generator"),
    ],
)
def test_a_step_that_a_gpu_would_refuse_or_wait_for(data, monkeypatch, fault, complaint):
    monkeypatch.setattr(Method, "constrain", lambda self, gradient: fault(gradient.tensors()[0]))
    run = Fit(arguments(data, "run", "finetune", *GPU))
    run.trainer.callbacks.append(ForbidWaiting())
    with pytest.raises((RuntimeError, TypeError), match=complaint):
        run.run()


def test_a_graph_that_outlives_its_rate(data, monkeypatch):
    fit(data, "ordinary", "finetune", *CHANGING_RATE)
    monkeypatch.setattr(StepGraphs, "clear", lambda self: vars(self).setdefault("graphs", {}))
    fit(data, "stale", "finetune", *CHANGING_RATE, "--model.cuda_graphs=true")
    with pytest.raises(AssertionError, match="not close"):
        torch.testing.assert_close(tensors("stale"), tensors("ordinary"))


def test_a_pool_that_outlives_its_graphs(data, monkeypatch):
    monkeypatch.setattr(StepGraphs, "clear", lambda self: vars(self).update(graphs={}, newest=None))
    with pytest.raises(RuntimeError, match="pool was released"):
        fit(data, "run", "finetune", *CHANGING_RATE, "--model.cuda_graphs=true")


@torch.no_grad()
def test_tf32_left_on():
    network, images = convolutions(), torch.randn(4, 16, 8, 8)
    exact = network(images)
    assert agreement(network.cuda()(images.cuda()).cpu(), exact)["relative_error"] > 1e-4
