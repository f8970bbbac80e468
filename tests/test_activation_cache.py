"""A backbone's frozen blocks run once for each image, and that never changes a result."""

import copy
import shutil
import sqlite3
from contextlib import closing

import pytest
import torch
from support import SMALL_VIT, TINY_VIT, fit, outcome, tensors

from cllight.data import Batch, TaskStream
from cllight.data.activation_cache import LIMIT_VARIABLE, ActivationCache
from cllight.errors import CllightError
from cllight.files import cache_folder
from cllight.networks import Backbone, LoRA
from cllight.networks.vit import ViTSplit

ADAPTED = [*SMALL_VIT, "--model.network.adapter=LoRA", "--model.network.adapter.blocks=2", "--data.first_tasks=2"]


def cached_backbone(private=False, readout=None):
    backbone = Backbone(**TINY_VIT, readout=readout, adapter=LoRA(blocks=2))
    backbone.build((3, 8, 8))
    backbone.cache = ActivationCache(private, lambda: True)
    return backbone


@pytest.fixture
def passed(monkeypatch):
    """Each distinct image of each call to the lower blocks."""
    seen, lower = [], ViTSplit.lower

    def counting(self, model, x):
        seen.extend({image.numpy().tobytes() for image in x.detach().contiguous()})
        return lower(self, model, x)

    monkeypatch.setattr(ViTSplit, "lower", counting)
    return seen


def run(data, folder, *extra):
    return fit(data, folder, "finetune", *ADAPTED, *extra, network="cllight.networks.Backbone", scenario="class")


def test_a_run_passes_each_image_once_and_the_next_run_none(data, passed):
    run(data, "first")
    first = len(passed)
    run(data, "second")
    building = len(passed) - first
    assert building < 10 and first - building == 2 * (30 + 12)
    shutil.rmtree(cache_folder())
    run(data, "stock", "--model.fast_paths=false")
    assert not cache_folder().exists()
    torch.testing.assert_close(tensors("second"), tensors("first"), rtol=0, atol=0)
    torch.testing.assert_close(tensors("stock"), tensors("first"), rtol=1e-3, atol=1e-5)
    assert outcome("first")["backbone_bytes"] == 4 * 2 * 16 * (64 + 32 + 64 + 64)
    assert outcome("first")["acc"] == outcome("stock")["acc"]


def test_views_are_cached_and_fresh_augmentations_are_not(data, passed):
    def rows_added(*extra):
        shutil.rmtree(cache_folder(), ignore_errors=True)
        method = run(
            data, f"run{len(extra)}", "--data.crop_padding=2", "--data.first_tasks=1", "--model.epochs=5", *extra
        )
        method.classify(torch.zeros(1, 3, 8, 8, dtype=torch.uint8))  # which must leave nothing behind
        with closing(sqlite3.connect(cache_folder() / "activations-1.sqlite")) as database:
            return database.execute("SELECT count(*) FROM features").fetchone()[0]

    held_out_and_test = 3 + 12
    assert rows_added() == held_out_and_test
    assert 27 < rows_added("--data.views=2") - held_out_and_test <= 2 * 27


def test_a_view_depends_on_its_image_alone():
    stream, x = TaskStream(crop_scale=[0.2, 1], flip=True, views=3), torch.randint(256, (4, 3, 8, 8), dtype=torch.uint8)

    def views_of_first(images):
        batch = Batch(images, images[:, 0, 0, 0], images[:, 0, 0, 0], images)
        return {stream.augmented(batch).x[0].contiguous().numpy().tobytes() for _ in range(25)}

    assert len(views_of_first(x)) == 3 and views_of_first(x) == views_of_first(x[:1])


@pytest.mark.parametrize("private", [False, True])
def test_the_size_is_bounded_and_a_task_that_does_not_fit_keeps_its_start(private, passed, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "0.0005")
    backbone = cached_backbone(private)
    for _ in range(3):
        backbone.cache.begin_task()
        batches = torch.rand(20, 40, 3, 8, 8)
        first = [backbone(x) for x in batches]
        passed.clear()
        assert all(torch.equal(backbone(x), features) for x, features in zip(batches, first, strict=True))
        assert 340 <= len(passed) <= 560
    sizes = [path.stat().st_size for path in cache_folder().glob("*.sqlite")]
    assert not sizes if private else 300_000 < sizes[0] < 600_000


@pytest.mark.parametrize("change", ["write", "write data", "final norm", "unfreeze", "hook", "input gradient"])
def test_nothing_stale_is_served_once_the_lower_blocks_matter(change):
    backbone, x = cached_backbone(readout="blocks"), torch.rand(3, 3, 8, 8)
    layer = backbone.pretrained.model.blocks[0].mlp.fc1
    backbone(x)
    if change == "write":
        layer.weight.mul_(9)
    elif change == "write data":
        layer.weight.data.mul_(9)
        backbone.parts.trunk.look_again()
    elif change == "final norm":
        backbone.pretrained.model.norm.weight.mul_(9)
    elif change == "hook":
        layer.register_forward_hook(lambda _, inputs, output: 9 * output)
    else:
        wanted = (layer.weight if change == "unfreeze" else x).requires_grad_()
        assert torch.autograd.grad(backbone(x)[:, 0].sum(), wanted)[0].any()
    torch.testing.assert_close(backbone(x), backbone.pretrained(x))
    torch.testing.assert_close(copy.deepcopy(backbone)(x), backbone.pretrained(x))


def test_a_damaged_or_unusable_cache_costs_only_time(caplog):
    backbone, x = cached_backbone(), torch.rand(3, 3, 8, 8)
    expected, path = backbone(x), backbone.cache.path
    path.write_bytes(b"x" * 5000)
    assert torch.equal(backbone(x), expected)
    path.unlink()
    path.mkdir()
    assert torch.equal(backbone(x), expected) and "without a cache" in caplog.text


def test_useless_settings_are_refused(data, monkeypatch):
    with pytest.raises(CllightError, match="needs an augmentation"):
        TaskStream(views=2)
    with pytest.raises(CllightError, match="serves only a backbone"):
        fit(data, "run", "finetune", "--data.views=2", "--data.flip=true")
    monkeypatch.setenv(LIMIT_VARIABLE, "2GB")
    with pytest.raises(CllightError, match="number of gigabytes"):
        cached_backbone()
