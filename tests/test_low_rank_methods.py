"""InfLoRA, SD-LoRA and RanPAC's adapters, each trained again by its formula on a dense ViT in float64."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from dense_vit import ADAPTED, EPOCHS, RATE, TWO_BLOCKS, WIDTH, descend, features, recorded, scores
from support import QUIET, SMALLER, write_classes

import cllight
from cllight.learner import corrections
from cllight.learner.learner_fit import open_learner
from cllight.learner.store import LearnerFolder
from cllight.networks.adapters.parallel import ParallelAdapter

RANK = 3


def with_updates(weights, updates):
    """One for the qkv weight of each adapted block."""
    names = [f"blocks.{block}.attn.qkv.weight" for block in ADAPTED]
    return weights | {name: weights[name] + update for name, update in zip(names, updates, strict=True)}


def train(run, task, weights, head, tensors, **settings):
    """``weights`` makes the model's from ``tensors``."""
    batch = run.batches[task]

    def loss():
        return F.cross_entropy(F.linear(features(weights(), batch.x), *head), batch.y - 2 * task)

    descend(loss, head + tensors, [(RATE,)] * EPOCHS, **settings)


def assert_scores(run, task, weights, heads):
    expected = scores(features(weights, run.probe), heads[: task + 1])
    torch.testing.assert_close(run.scores[task][:, : 2 * task + 2], expected)


def second_moments(weights, images):
    outputs = {}
    features(weights, images, after=outputs.setdefault)
    tokens = [outputs[f"blocks.{block}.norm1"].flatten(0, 1).numpy() for block in ADAPTED]
    return [rows.T @ rows / len(rows) for rows in tokens]


def outside(basis, moment):
    return np.linalg.svd(moment - basis @ basis.T @ moment)[0].T


def grown(basis, moment, threshold):
    for direction in outside(basis, moment):
        if ((basis.T @ moment) ** 2).sum() < threshold * (moment**2).sum():
            basis = np.column_stack([basis, direction])
    return basis


def on_keys_and_values(weights, ups, downs):
    return with_updates(weights, [F.pad(up @ down, (0, 0, WIDTH, 0)) for up, down in zip(ups, downs, strict=True)])


@pytest.mark.parametrize(
    ("scenario", "planned", "thresholds"), [("class", "null", (0.97, 0.98, 0.99)), ("task", 2, (0.97, 0.985, 0.985))]
)
def test_inflora_trains_outside_what_old_tasks_used(data, scenario, planned, thresholds):
    options = [f"--model.rank={RANK}", "--model.threshold=0.97", f"--model.planned_tasks={planned}"]
    run = recorded(data, "inflora", *options, scenario=scenario)
    weights, heads, bases = run.pretrained, run.heads(), [np.zeros((WIDTH, 0))] * len(ADAPTED)
    for task, (batch, threshold) in enumerate(zip(run.batches, thresholds, strict=True)):
        downs = [torch.tensor(rows[:RANK] / 3**0.5) for rows in map(outside, bases, second_moments(weights, batch.x))]
        ups = [torch.zeros(2 * WIDTH, RANK).double() for _ in ADAPTED]
        adapted = partial(on_keys_and_values, weights, ups, downs)
        train(run, task, adapted, heads[task], ups)
        weights = adapted()
        assert_scores(run, task, weights, heads)
        bases = list(map(partial(grown, threshold=threshold), bases, second_moments(weights, batch.x)))
        assert run.method.history[task]["measurements"]["protected_directions"] == [basis.shape[1] for basis in bases]


def test_inflora_says_when_no_direction_is_left(data):
    run = recorded(data, "inflora", "--model.threshold=1", "--data.first_tasks=2")
    assert "fewer unused directions" in " ".join(run.method.history[1]["notes"])
    torch.testing.assert_close(run.scores[1][:, :2], run.scores[0][:, :2])


def on_queries_and_values(weights, tasks, magnitudes):
    """``tasks`` has each one's up and down matrices, for q and then v of each block. The last is the present one."""
    updates = []
    for *old, (up, down) in zip(*tasks, strict=True):
        directions = [b @ a / (b.norm() * a.norm()) for b, a in old]
        updates.append(sum(size * update for size, update in zip(magnitudes, [*directions, up @ down], strict=True)))
    return with_updates(weights, [torch.cat([q, 0 * q, v]) for q, v in zip(updates[::2], updates[1::2], strict=True)])


@pytest.mark.parametrize("scenario", ["class", "task"])
def test_sd_lora_keeps_old_directions_and_trains_every_magnitude(data, scenario):
    run = recorded(data, "sd_lora", f"--model.rank={RANK}", scenario=scenario)
    heads, tasks = run.heads(), []
    for task in range(3):
        downs = run.drawn(".down.weight", task)
        ups, magnitudes = [torch.zeros(WIDTH, RANK).double() for _ in downs], torch.full((task + 1,), 0.8).double()
        tasks.append(list(zip(ups, downs, strict=True)))
        adapted = partial(on_queries_and_values, run.pretrained, tasks, magnitudes)
        train(run, task, adapted, heads[task], [*ups, *downs, magnitudes], momentum=0.9)
        assert_scores(run, task, adapted(), heads)


def parallel_adapter(run):
    kinds = [run.drawn(ending) for ending in (".down.weight", ".down.bias", ".up.weight", ".up.bias")]
    by_block = dict(zip(ADAPTED, zip(*kinds, strict=True), strict=True))

    def beside(block, x):
        return 0.1 * F.linear(F.linear(x, *by_block[block][:2]).relu(), *by_block[block][2:]) if block in ADAPTED else 0

    return [tensor for kind in kinds for tensor in kind], {"beside": beside}


def ssf(run):
    layers = ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")
    names = [f"blocks.{block}.{layer}" for block in ADAPTED for layer in layers] + ["norm"]
    scales, shifts = (dict(zip(names, run.drawn(ending), strict=True)) for ending in (".scale", ".shift"))
    changes = {"after": lambda name, output: output * scales.get(name, 1) + shifts.get(name, 0)}
    return [*scales.values(), *shifts.values()], changes


@pytest.mark.parametrize(("kind", "scenario"), [("parallel", "class"), ("ssf", "task")])
def test_ranpac_adapts_to_the_first_task_and_then_is_ridge_on_all(data, kind, scenario, monkeypatch):
    monkeypatch.setattr("cllight.methods.adapters.ranpac.ParallelAdapter", partial(ParallelAdapter, dropout=0))
    run = recorded(data, "ranpac_adapter", f"--model.adapter={kind}", "--model.regularisation=0.3", scenario=scenario)
    (tensors, changes), first = (ssf if kind == "ssf" else parallel_adapter)(run), run.batches[0]
    rows, scale = run.drawn("cosine.weight")[0][:2], torch.ones(()).double()

    def loss():
        cosines = F.cosine_similarity(features(run.pretrained, first.x, **changes)[:, None], rows, dim=2)
        return F.cross_entropy(scale * cosines, first.y)

    descend(loss, [*tensors, rows, scale], [(RATE,), (RATE / 2,)], momentum=0.9, decay=5e-4)

    def expanded(images):
        hidden = (features(run.pretrained, images, **changes) @ run.drawn("expansion.0.weight")[0].T).relu()
        return F.pad(hidden, (0, 1), value=1.0)

    x, y = expanded(torch.cat([batch.x for batch in run.batches])), torch.cat([batch.y for batch in run.batches])
    penalty = F.pad(0.3 * x[:, :-1].square().sum(0).mean().expand(x.shape[1] - 1), (0, 1)).diag()
    head = torch.linalg.solve(x.T @ x + penalty, x.T @ F.one_hot(y).double())
    torch.testing.assert_close(run.scores[2], run.method.chosen["score_scale"] * expanded(run.probe) @ head)
    assert [record["steps"] for record in run.method.history] == [EPOCHS, 0, 0]


@pytest.mark.parametrize("method", ["sd_lora", "slca", "ranpac_adapter"])
def test_a_learner_forgets_a_class_and_learns_on_with_one_that_recurs(method):
    options = ["-c", f"configs/methods/{method}.yaml", *TWO_BLOCKS, *SMALLER.get(method, []), "--model.epochs=1"]
    cllight.learn("run", write_classes("first", ["ant", "bee", "cat"], 6), *options, *QUIET)
    assert len(open_learner("run").datamodule.tasks[0].test), "a photo that trained the network cannot score it"
    cllight.learn("run", write_classes("second", {"ant": 6, "dog": 1}, start=10), *QUIET)
    noise = torch.randint(256, (5, 3, 8, 8)).byte()
    before = open_learner("run").restored.features(noise)
    corrections.forget(LearnerFolder(Path("run")), [], ["bee"], [])
    torch.testing.assert_close(open_learner("run").restored.features(noise), before)
    cllight.learn("run", write_classes("third", ["elk", "fox"], 6), *QUIET)
    after = open_learner("run").restored
    assert after.stream.classes == ["ant", "cat", "dog", "elk", "fox"] and after(noise).isfinite().all()
