"""Frozen backbones, their cache, and the closed-form heads."""

import socket
import threading

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from support import SMALL_BACKBONE, Interrupted, blobs, fit, picture, results, tensors

from cllight.data import feature_cache
from cllight.data.feature_cache import cached_features
from cllight.errors import CllightError
from cllight.memory.moments import Moments
from cllight.networks import Backbone

BACKBONE = {"network": "cllight.networks.Backbone", "scenario": "class"}
LINEAR = {"network": "cllight.networks.MLP", "scenario": "class"}


def backbone(size=32, **options):
    return Backbone("test_resnet", image_size=size, options={"pretrained": False, **options})


def images(count):
    return torch.randint(256, (count, 8, 8, 3), dtype=torch.uint8).movedim(-1, 1)


@pytest.fixture
def extracted(monkeypatch):
    """The size of each batch that reaches a backbone."""
    sizes, extract = [], feature_cache.extract
    monkeypatch.setattr(feature_cache, "extract", lambda model, x: (sizes.append(len(x)), extract(model, x))[1])
    monkeypatch.setattr(feature_cache, "CHUNK", 10)
    return sizes


def test_each_image_meets_the_backbone_once(data, extracted):
    fit(data, "one", "ridge", *SMALL_BACKBONE, "--data.first_tasks", 1, **BACKBONE)
    assert sum(extracted) == 42
    fit(data, "two", "spectral", *SMALL_BACKBONE, "--data.order_seed", 5, "--seed_everything", 1, **BACKBONE)
    fit(data, "one", "ridge", *SMALL_BACKBONE, **BACKBONE)
    assert sum(extracted) == 126 and results("one")["acc"] > 60
    assert [name for name in tensors("two") if name.startswith("net.")] == [
        "net.gain",
        "net.offset",
        "net.head.weight",
        "net.head.bias",
    ]


def test_the_cache_is_never_stale(tmp_path, extracted):
    x, rows, file = images(4), torch.arange(4), tmp_path / "weights.pt"

    def with_new_weights():
        torch.save(timm.create_model("test_resnet").state_dict(), file)
        return backbone(pretrained=True, pretrained_cfg_overlay={"file": str(file)})

    for make in (backbone, lambda: backbone(40), with_new_weights, with_new_weights):
        model = make()
        torch.testing.assert_close(cached_features(model, x, rows), model(x / 255))
    x[2, 0, 4, 4] += 1
    torch.testing.assert_close(cached_features(model, x, rows), model(x / 255))
    assert extracted == [4, 4, 4, 4, 1]


def test_an_interrupted_extraction_keeps_its_work(extracted, monkeypatch):
    x, rows, extract = images(35), torch.arange(35), feature_cache.extract

    def failing(model, batch):
        if len(extracted) == 2:
            raise Interrupted
        return extract(model, batch)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(feature_cache, "extract", failing)
        cached_features(backbone(), x, rows)
    torch.testing.assert_close(cached_features(backbone(), x, rows), backbone()(x / 255))
    assert extracted == [10, 10, 10, 5]


def test_parallel_workers_share_the_work(extracted):
    x, rows, model, found = images(200), torch.arange(200), backbone(), []
    assert model.pretrained.fingerprint
    workers = [threading.Thread(target=lambda: found.append(cached_features(model, x, rows))) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            action(worker)
    assert sum(extracted) == 200 and len(found) == 3 and all(torch.equal(each, found[0]) for each in found)


def test_pretrained_features_are_those_of_timms_own_pipeline(monkeypatch):
    monkeypatch.undo()  # the user's model cache
    try:
        socket.getaddrinfo("huggingface.co", 443)
        model = Backbone("resnet18.tv_in1k").pretrained
    except (OSError, CllightError):
        pytest.skip("needs the pretrained weights")
    image = picture("cat", 0, (48, 32)).resize((96, 64), Image.Resampling.BICUBIC)
    expected = model.model(timm.data.create_transform(**timm.data.resolve_model_data_config(model.model))(image)[None])
    found = feature_cache.extract(model, torch.from_numpy(np.array(image)).permute(2, 0, 1)[None])
    assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(("name", "last"), [("test_resnet", "layer4."), ("test_vit", ("blocks.5.", "norm."))])
@pytest.mark.parametrize("method", ["sgp", "spectral"])
def test_only_the_last_block_is_unfrozen(data, name, last, method):
    options = (*SMALL_BACKBONE, f"--model.network.name={name}", "--model.network.unfrozen_blocks=1", "--model.epochs=1")
    fit(data, "run", method, *options, **BACKBONE)
    start, end = (
        Backbone(name, image_size=32, options={"pretrained": False}).pretrained.model.state_dict(),
        tensors("run"),
    )
    moved = [key for key, value in start.items() if not torch.equal(value, end[f"net.body.trained.model.{key}"])]
    assert moved and all(key.startswith(last) and "running" not in key for key in moved)


@pytest.mark.parametrize("method", ["ridge", "ranpac"])
def test_a_closed_form_head_equals_joint_training(tmp_path, method):
    np.savez(tmp_path / "blobs.npz", **blobs(train=40, shape=(2, 2, 3)))
    settings = ("--model.network.hidden=[]", "--data.validation=0", "--trainer.precision=64-true")
    heads = [fit(tmp_path, f"{tasks}", method, *settings, "--data.tasks", tasks, **LINEAR).net.head for tasks in (3, 1)]
    # Each is scaled to calibrate its confidence.
    sequential, joint = (torch.cat([head.weight, head.bias[:, None]], 1) / head.weight.norm() for head in heads)
    torch.testing.assert_close(sequential, joint)
    assert results("3")["stored_examples"] == 0 and results("3")["acc"] > 80


def test_ridge_against_scikit_learn_with_unbalanced_classes(tmp_path):
    arrays = blobs(train=40, shape=(6, 6, 3))
    kept = (arrays["y_train"] != 2) | (np.arange(240) < 60)
    arrays |= {name: arrays[name][kept] for name in ("x_train", "y_train")}
    np.savez(tmp_path / "blobs.npz", **arrays)
    head = fit(
        tmp_path,
        "run",
        "ridge",
        "--model.network.hidden=[]",
        "--data.validation=0",
        "--trainer.precision=64-true",
        **LINEAR,
    ).net.head
    x, y = arrays["x_train"].reshape(-1, 108) / 255, arrays["y_train"]
    weights, held = 1 / np.bincount(y)[y], np.array([(y[:index] == y[index]).sum() % 5 == 4 for index in range(len(y))])

    def solved(strength, rows):
        return Ridge(strength * (weights[rows] @ x[rows] ** 2).mean()).fit(x[rows], np.eye(6)[y[rows]], weights[rows])

    grid = 10 ** (np.arange(-12, 7) / 2)
    errors = [
        weights[held] @ ((solved(each, ~held).predict(x[held]) - np.eye(6)[y[held]]) ** 2).sum(1) for each in grid
    ]
    assert results("run")["tasks"][-1]["regularisation"] == pytest.approx(grid[np.argmin(errors)])
    expected = solved(grid[np.argmin(errors)], slice(None))
    scale = head.weight.norm().item() / np.linalg.norm(expected.coef_)
    np.testing.assert_allclose(head.weight.detach() / scale, expected.coef_, atol=1e-7)
    np.testing.assert_allclose(head.bias.detach() / scale, expected.intercept_, atol=1e-7)


def test_class_means_are_nearest_in_the_shrunk_metric(data):
    method = fit(
        data,
        "run",
        "class_means",
        "--model.network.hidden=[]",
        "--data.validation=0",
        "--trainer.precision=64-true",
        **LINEAR,
    )
    arrays, shrinkage = blobs(), results("run")["tasks"][-1]["regularisation"]
    x, y = arrays["x_train"].reshape(90, -1) / 255, arrays["y_train"]
    means = np.stack([x[y == label].mean(0) for label in range(6)])
    variance = ((x - means[y]) ** 2).mean(0)
    distances = ((x[:, None] - means) ** 2 / ((1 - shrinkage) * variance + shrinkage * variance.mean())).sum(2)
    logits = method.net(torch.from_numpy(arrays["x_train"]).movedim(-1, 1)).detach().numpy()
    assert (
        np.corrcoef(*((each - each.mean(1, keepdims=True)).flatten() for each in (logits, -distances)))[0, 1] > 1 - 1e-9
    )


def test_reweighing_all_classes_alike_is_exact():
    features, labels = torch.randn(30, 4).double(), torch.arange(30) % 3
    halved, direct = Moments(), Moments()
    for moments, weight in ((halved, 1.0), (direct, 0.5)):
        moments.reserve(4, 4)
        moments.add(features, labels, torch.full((30,), weight).double())
    halved.reweigh(torch.tensor([0.5, 0.5, 0.5, 0.0]).double())
    torch.testing.assert_close(halved.state_dict(), direct.state_dict())
