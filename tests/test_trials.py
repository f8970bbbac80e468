"""Training a linearised network: against explicit Jacobians, and without a trace on the real run."""

import copy
import math
import random

import numpy as np
import oracle
import pytest
import timm
import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer, seed_everything
from support import TINY_VIT, Tiny
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.utils.flop_counter import FlopCounterMode

from cllight import methods
from cllight.callbacks import TaskCallback
from cllight.callbacks.diagnostics import Diagnostics
from cllight.data import TaskStream
from cllight.engine.phases import Solve, Train
from cllight.errors import CllightError
from cllight.methods import Method
from cllight.networks import Backbone, LoRA
from cllight.ntk import Linearised, predict_drift
from cllight.spaces import GPM, TrustRegion

pytestmark = [pytest.mark.usefixtures("float64"), pytest.mark.filterwarnings("ignore:`max_epochs` was not set")]


def smooth():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 3), nn.Tanh(), nn.Linear(3, 4), nn.Tanh())


def vit(**options):
    """Only the first block's attention and the class token are trained, so most products have one tangent."""
    network = timm.create_model("test_vit", img_size=4, patch_size=2, embed_dim=8, depth=2, num_classes=3, **options)
    network.requires_grad_(False).cls_token.requires_grad_()
    network.blocks[0].attn.requires_grad_()
    return network


def with_batch_norm():
    return nn.Sequential(nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3))


def learnt(data, kind, network, callbacks=(), stream=None, **settings):
    seed_everything(0, verbose=False)
    separate = {"scenario": "task"} if kind is methods.Projection else {}
    method = kind(network=network(), **{"epochs": 2, "lr": 0.01} | settings)
    tasks = {"tasks": 3, "first_tasks": 2, "batch_size": 13, "validation": 0.1} | separate | (stream or {})
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
    trainer = Trainer(**quiet, enable_model_summary=False, precision="64-true", callbacks=list(callbacks))
    trainer.fit(method, datamodule=TaskStream("blobs", str(data), **tasks))
    return method


def watching(*trials):
    return Diagnostics(probes=4, k=2, predict=(), trials=trials)


def trained(network):
    return [weight for weight in network.parameters() if weight.requires_grad]


def moved(linear):
    """Changes its weights by a random vector, which is returned."""
    weights = parameters_to_vector(trained(linear)).detach()
    change = torch.randn_like(weights) / 3
    vector_to_parameters(weights + change, trained(linear))
    return change


@pytest.mark.parametrize("make", [vit, with_batch_norm])
def test_outputs_and_gradients_are_those_of_the_explicit_jacobian(make):
    network, x, y = make(), torch.randn(5, 3, 4, 4), torch.arange(5) % 3
    linear = Linearised(network)
    change = moved(linear).requires_grad_()
    expected = network(x).detach() + (oracle.jacobian(network, x) @ change).view(5, 3)
    outputs = linear(x)
    torch.testing.assert_close(outputs, expected, rtol=0, atol=1e-11)
    gradient = parameters_to_vector(torch.autograd.grad(F.cross_entropy(outputs, y), trained(linear)))
    torch.testing.assert_close(gradient, *torch.autograd.grad(F.cross_entropy(expected, y), change), rtol=0, atol=1e-11)


def test_stored_statistics_follow_the_weights():
    network, new, probes = with_batch_norm(), 2 * torch.randn(6, 3, 4, 4) + 1, torch.randn(2, 3, 4, 4)

    class AfterOneBatch(nn.Module):
        def forward(self, x):
            convolution, norm, *rest = network
            variance, mean = torch.var_mean(convolution(new), (0, 2, 3), keepdim=True)
            normalised = (convolution(x) - 0.1 * mean) / (0.9 + 0.1 * variance + norm.eps).sqrt()
            return nn.Sequential(*rest)(normalised * norm.weight[:, None, None] + norm.bias[:, None, None])

    linear = Linearised(network)
    change = moved(linear)
    linear(new)
    expected = AfterOneBatch()(probes).flatten() + oracle.jacobian(AfterOneBatch(), probes, trained(network)) @ change
    torch.testing.assert_close(linear.eval()(probes).flatten(), expected, rtol=0, atol=1e-11)


def test_what_cannot_be_predicted_is_refused():
    x = torch.randn(4, 3, 4, 4)
    with pytest.raises(CllightError, match="batch norm's statistics"):
        predict_drift(with_batch_norm(), x, x, torch.arange(4) % 3)
    with pytest.raises(CllightError, match="before linearising"):
        Linearised(with_batch_norm()).float()(x.float())


def test_frozen_weights_cost_no_product_with_a_zero_tangent():
    network = nn.Sequential(*(nn.Linear(8, 8) for _ in range(4))).requires_grad_(False)
    network[1].requires_grad_()
    linear = Linearised(network)
    with FlopCounterMode(display=False) as counter:
        linear(torch.randn(5, 8)).sum().backward()
    assert counter.get_total_flops() == (4 + 3 + 3) * 2 * 5 * 8 * 8  # values, tangents and gradients


class KeepStart(TaskCallback):
    def on_task_start(self, method):
        self.net = copy.deepcopy(method.net)


@pytest.mark.parametrize("kind", ["network", "body"])
def test_a_trial_is_adam_with_its_schedule_clipping_and_decay_on_the_explicit_jacobian(data, kind):
    start, recipe = KeepStart(), {"clip_norm": 0.3, "weight_decay": 0.02, "drift_penalty": 2.0, "label_smoothing": 0.1}
    settings = recipe | {"epochs": 6, "lr": 0.05, "schedule": "cosine", "diagnostics": watching(kind)}
    method = learnt(data, Method, smooth, [start], {"full_batch": True}, **settings)
    net, new, probes = start.net, method.stream.tasks[1].train[:], method.diagnostics.probes[0]
    first = parameters_to_vector(net.parameters()).detach()

    def linearised(x):
        part = net if kind == "network" else net.features
        jacobian, values = oracle.jacobian(part, x, trained(net)), part(x).detach()

        def logits(weights):
            outputs = values + (jacobian @ (weights - first)).view_as(values)
            return outputs if kind == "network" else outputs @ weights[-30:-6].view(6, 4).T + weights[-6:]

        return logits

    on_new, weights, mean, square = linearised(new.x), first.clone().requires_grad_(), 0, 0
    for step in range(1, 7):
        pulls = 0.02 * weights.square().sum() + 2.0 / len(new.y) * (weights - first).square().sum()
        (slope,) = torch.autograd.grad(
            F.cross_entropy(on_new(weights), new.y, label_smoothing=0.1) + pulls / 2, weights
        )
        slope = slope * min(1, 0.3 / slope.norm())
        mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
        rate = 0.05 * (1 + math.cos(math.pi * (step - 1) / 6)) / 2
        weights = weights - rate * mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-8)
    predicted = method.diagnostics.predicted.get_buffer(f"{kind} trial")
    torch.testing.assert_close(predicted, linearised(probes)(weights) - net(probes), rtol=0, atol=1e-9)
    tests = [task.test[:] for task in method.stream.tasks[:2]]
    accuracy = [100 * (linearised(test.x)(weights).argmax(1) == test.y).double().mean().item() for test in tests]
    assert method.results()["tasks"][1]["predicted_accuracy"] == {f"{kind}_trial": pytest.approx(accuracy)}


class Untidy(Method):
    """It keeps state in every way that it can, and each has a say in its steps."""

    def build(self):
        self.seen, self.scale, self.total = [], np.ones(1), torch.zeros(())
        self.draws = torch.Generator().manual_seed(1), np.random.default_rng(1), random.Random(1)

    def loss(self, batch):
        self.seen.append(len(batch.y))
        self.total += 1
        self.log("seen", float(len(self.seen)))
        noise = torch.rand((), generator=self.draws[0]) + self.draws[1].random() + self.draws[2].random()
        return {"task": super().loss(batch)["task"] * (noise + self.scale[0] + 1 / (self.total + len(self.seen)))}

    def on_train_batch_end(self, *_):
        self.scale *= 0.9

    def on_task_end(self):
        self.net.body[1].weight.data = self.net.body[1].weight * 0.5
        self.net.body[1].bias.requires_grad_(self.task.index == 0)


class Merging(Method):
    def on_task_end(self):
        self.net.body.adapter.merge()


def adapted():
    return Backbone(**TINY_VIT, adapter=LoRA(rank=2, blocks=2, layers=["attn.qkv:kv"]))


PROTECTED = {
    "own": (Untidy, {}),
    "spectral": (methods.Spectral, {"probes": 4, "kernel": "network"}),
    "trgp": (methods.Projection, {"hard": GPM(), "trust_region": TrustRegion(overlap=0), "optimizer": "sgd"}),
    "bic": (methods.BiC, {"memory_size": 12}),
    "lora": (Merging, {"epochs": 1}),
}


@pytest.mark.parametrize("name", ["own", "spectral", "trgp"])
def test_on_whole_batches_a_rerun_is_the_run_and_short_steps_are_nearly_linear(data, name):
    kind, settings = PROTECTED[name]
    settings = settings | {"lr": 3e-4, "first_lr": 0.01, "diagnostics": watching("rerun", "network")}
    method = learnt(data, kind, smooth, (), {"full_batch": True}, **settings)
    results = method.results()
    assert results["tasks"][1]["prediction"]["rerun_trial"]["relative_error"] < 1e-9
    assert 1e-6 < results["tasks"][1]["prediction"]["network_trial"]["relative_error"] < 0.05
    assert results["tasks"][1]["predicted_accuracy"]["rerun_trial"] == results["matrix"][1]


@pytest.mark.parametrize("name", PROTECTED)
def test_trials_leave_no_trace_and_do_not_see_the_runs_draws(data, name):
    kind, settings = PROTECTED[name]
    network = {"own": smooth, "lora": adapted}.get(name, Tiny)
    settings = settings | {"schedule": "plateau", "stream": {"first_tasks": 3 if name == "own" else 2}}
    linearised = "body" if name == "bic" else "network"
    plain = learnt(data, kind, network, **settings)
    watched = learnt(data, kind, network, **settings, diagnostics=watching(linearised, "rerun"))
    state = {name: value for name, value in plain.state_dict().items() if isinstance(value, torch.Tensor)}
    torch.testing.assert_close({name: watched.state_dict()[name] for name in state}, state, rtol=0, atol=0)
    torch.testing.assert_close(list(watched.net.parameters()), list(plain.net.parameters()), rtol=0, atol=0)
    assert watched.results()["matrix"] == plain.results()["matrix"]
    assert watched.trainer.global_step == plain.trainer.global_step
    predictions = watched.results()["tasks"][1]["prediction"]
    assert f"{linearised}_trial" in predictions and predictions["rerun_trial"]["relative_error"] > 1e-3


class Switched(nn.Module):
    """Its key chooses the sign of the features, and the loss flips it in each task."""

    def __init__(self):
        super().__init__()
        self.key, self.layers = nn.Parameter(torch.tensor(1e-5)), smooth()

    def forward(self, x):
        return torch.where(self.key > 0, self.layers(x), -self.layers(x))


class Switching(Method):
    def loss(self, batch):
        return super().loss(batch) | {"key": (-1) ** self.task.index * self.net.body.key}


def test_a_choice_follows_the_weights_that_make_it(data):
    settings = {"lr": 1e-4, "first_lr": 3e-5, "diagnostics": watching("network")}
    method = learnt(data, Switching, Switched, (), {"full_batch": True}, **settings)
    assert method.net.body.key > 0 and method.results()["tasks"][1]["drift_by_task"][0] > 0.2
    assert method.results()["tasks"][1]["prediction"]["network_trial"]["relative_error"] < 0.01


def test_a_mask_on_unlearnt_classes_is_no_drift(data):
    start = KeepStart()
    method = learnt(data, methods.Ridge, smooth, [start], diagnostics=watching("body"))
    probes, task = method.diagnostics.probes[0], method.results()["tasks"][1]
    assert task["drift_by_task"] == pytest.approx([(method.net(probes) - start.net(probes))[:, :2].norm().item()])
    assert task["prediction"]["body_trial"]["relative_error"] < 1e-9


class HeadApart(Method):
    def loss(self, batch):
        return {"task": self.task_loss(self.net.head(self.features(batch.x)), batch.y)}


class Refitting(Method):
    def phases(self):
        return [Train(), Solve(lambda: self.net.head.weight.mul_(2))]


class WithoutForwardMode(nn.Sequential):
    class Doubled(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: 2 * x)

    def forward(self, x):
        return self.Doubled.apply(super().forward(x))


@pytest.mark.parametrize(
    ("kind", "network", "made", "note"),
    [
        (Method, smooth, {"last_layer_converged", "network_trial"}, ""),
        (HeadApart, smooth, {"last_layer_converged", "body_trial"}, ""),
        (Refitting, smooth, {"last_layer_converged", "body_trial"}, ""),
        (Method, Tiny, {"network_trial"}, "no prediction by formula"),
        (Method, lambda: WithoutForwardMode(*smooth()), {"last_layer_converged"}, "no prediction from the body trial"),
    ],
)
def test_the_default_makes_the_predictions_that_hold_and_says_which_do_not(data, kind, network, made, note):
    results = learnt(data, kind, network, epochs=1, lr=1e-4, diagnostics=Diagnostics(probes=4, k=2)).results()
    assert set(results["tasks"][1]["prediction"]) == made
    assert [each.partition(":")[0] for each in results["notes"]] == [note] * bool(note)


def test_a_trial_that_misses_says_so(data):
    results = learnt(data, Method, smooth, lr=1.0, first_lr=1e-4, diagnostics=watching("network")).results()
    assert results["tasks"][1]["prediction"]["network_trial"]["centred_cosine"] < 0.5
    assert results["notes"][0].startswith("the network trial missed")
