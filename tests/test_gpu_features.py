"""One GPU: learners, resuming, diagnostics, backbones and the bundled networks."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    CLOSED_FORM,
    METHODS,
    SMALL_BACKBONE,
    InterruptAfterEachSave,
    Interrupted,
    arguments,
    blobs,
    fit,
    results,
    tensors,
    write_classes,
)
from test_gpu import ForbidWaiting

import cllight
from cllight.data.feature_cache import extract
from cllight.learner import corrections
from cllight.learner.store import LearnerFolder
from cllight.networks import Backbone
from cllight.ntk import Training, agreement, predict_drift
from cllight.runs.fit import Fit

pytestmark = pytest.mark.gpu
GPU = ("--trainer.accelerator", "cuda", "--data.first_tasks", 2)
BRIEF = (*GPU, "--model.epochs", 1)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "joint"])
def test_a_learner(method):
    pets, farm = write_classes("pets", ["cat", "dog"], 8), write_classes("farm", ["cow", "dog"], 8, start=20)
    frozen = method in (*CLOSED_FORM, "spectral", "er")
    options = [*SMALL_BACKBONE] if frozen else ["--model.network=support.Tiny", "--data.image_size=8"]
    options += ["--data.scenario=task"] * ("trgp" in method) + ["--model.width=64"] * (method == "ranpac")
    quiet = ("--trainer.logger=false", "--trainer.enable_progress_bar=false")
    cllight.learn("run", pets, "-c", f"configs/methods/{method}.yaml", *options, "--model.epochs=1", *quiet)
    if method in ("ridge", "er", "gpm"):
        assert [task.name for task in cllight.forecast("run", farm).tasks] == ["pets"]
    cllight.learn("run", farm, *quiet)
    assert results("run")["device"]["type"] == "cuda" and len(results("run")["matrix"]) == 2
    assert cllight.predict("run", pets / "cat/0.png", task="pets")[0].label in ("cat", "dog")
    if method in ("ridge", "derpp", "ogd", "cgp"):
        corrections.forget(LearnerFolder(Path("run")), [], ["cat"], [])
        assert results("run")["classes"] == ["dog", "cow"]


@pytest.mark.parametrize("method", ["gpm", "spectral", "lss_sgp", "ogd", "ewc"])
def test_diagnostics(data, method):
    settings = ("probes=6", "k=3", "ridge=1", "predict=[last_layer, network]")
    options = ["--model.diagnostics=Diagnostics", *(f"--model.diagnostics.{each}" for each in settings)]
    fit(data, "run", method, *BRIEF, *options, logged=method == "spectral", network="cllight.networks.MLP")
    assert abs(results("run")["tasks"][1]["prediction"]["network_converged"]["cosine"]) <= 1
    assert results("run")["tasks"][1]["prediction"]["network_trial"]["cosine"] > 0.5


@pytest.mark.parametrize("method", ["si", "trgp", "er", "owm", "fs_dgpm"])
def test_resuming_inside_a_task(data, method, monkeypatch):
    monkeypatch.setattr("cllight.runs.saving.WORK_PER_SAVE", 0)
    settings = (*GPU, "--trainer.precision=64-true", "--model.optimizer=adam", "--model.lr=0.001")
    fit(data, "whole", method, *settings, "--model.schedule=plateau")
    for _ in range(12):
        run = Fit(arguments(data, "run", method, *settings, "--model.schedule=plateau"))
        run.trainer.callbacks.append(InterruptAfterEachSave())
        try:
            run.run()
            break
        except Interrupted:
            pass
    torch.testing.assert_close(tensors("run"), tensors("whole"), rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize(
    ("network", "method"),
    [("LeNet", "lss_sgp"), ("ReducedResNet18", "adam_nscl"), ("CNN", "best_replay"), ("MLP", "derpp")],
)
def test_the_bundled_networks_replay_their_steps(tmp_path, network, method):
    np.savez(tmp_path / "blobs.npz", **blobs(shape=(20, 20, 3)))
    options = [*GPU, "--model.cuda_graphs=true", "--data.batch_size=6", "--model.lr=0.001"]
    options += ["--model.network.width=8"] * (network == "ReducedResNet18")
    run = Fit(arguments(tmp_path, "run", method, *options, network=f"cllight.networks.{network}", scenario="class"))
    run.trainer.callbacks.append(ForbidWaiting())
    assert any(run.run().loop.graphs.graphs.values())


@pytest.mark.parametrize("name", ["Herding", "AdapterForEachTask", "BiasCorrection", "KeepsExamples", "WarmsUp"])
def test_a_users_method_moves_between_devices(data, name):
    for tasks, accelerator in enumerate(("cuda", "cpu", "cuda"), start=1):
        options = ("--data.first_tasks", tasks, "--trainer.accelerator", accelerator, "--model.epochs=1")
        fit(data, "run", "finetune", f"--model=own_methods.{name}", *options)
    assert len(results("run")["matrix"]) == 3


def test_permuted_pixels(data):
    options = ("--model.kernel=network", "--model.k=5", "--model.probes=5")
    assert len(fit(data, "run", "spectral", *BRIEF, *options, scenario="domain").history) == 2


@pytest.mark.parametrize(("method", "blocks"), [("ridge", 0), ("gpm", 1)])
def test_backbones(data, method, blocks):
    options = (*SMALL_BACKBONE, "--model.network.unfrozen_blocks", blocks)
    assert len(fit(data, "run", method, *BRIEF, *options, network="cllight.networks.Backbone").history) == 2


def test_features_are_those_of_a_cpu():
    model = Backbone("test_resnet", image_size=32, options={"pretrained": False}).pretrained
    images = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8)
    on_gpu = extract(model, images.cuda()).cpu()
    assert agreement(on_gpu, extract(model, images))["relative_error"] < 1e-5


def convolutions():
    layers = (torch.nn.Conv2d(16, 32, 3), torch.nn.Tanh(), torch.nn.Conv2d(32, 32, 3), torch.nn.Flatten())
    return torch.nn.Sequential(*layers, torch.nn.Linear(512, 3))


def test_the_predictor_keeps_float32():
    network, (probes, inputs), labels = convolutions(), torch.randn(2, 6, 16, 8, 8), torch.randint(3, (6,))
    training = Training(ridge=1.0)
    found = predict_drift(network.cuda(), probes.cuda(), inputs.cuda(), labels.cuda(), training).cpu()
    exact = predict_drift(network.cpu().double(), probes.double(), inputs.double(), labels, training)
    assert agreement(found.double(), exact)["relative_error"] < 1e-4
    assert torch.backends.cudnn.allow_tf32


def test_training_keeps_float32(data):
    for device in ("cpu", "cuda"):
        options = (*BRIEF, "--data.first_tasks=1", "--trainer.accelerator", device)
        fit(data, device, "finetune", *options, network="cllight.networks.CNN")
    torch.testing.assert_close(tensors("cuda"), tensors("cpu"), rtol=0, atol=3e-7)
    assert torch.backends.cudnn.allow_tf32
