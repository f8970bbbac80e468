"""Two real gloo processes give what one process gives. Batches hold 13, 13 and 1 images."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ranks_worker import LEARNERS, teach
from support import ADAPTER_METHODS, METHODS, RECIPES, ROOT, SMALL_VIT, fit, outcome, results, tensors, write_classes

from cllight.serving.stored import read_stored

EXACT = ["--trainer.precision", "64-true"]
ADAPTED = [*EXACT, "--model.network=Backbone", *SMALL_VIT, "--model.epochs=1"]
CASES = {method: [method, "task", *EXACT] for method in METHODS} | {
    "adam": ["sgp", "class", *EXACT, "--model.optimizer", "adam", "--model.lr", "0.001"],
    "augmented": ["derpp", "class", *EXACT, "--data.crop_padding", "1", "--data.flip", "true"],
    "recipes": ["derpp", "task", *EXACT, *RECIPES, "--model.write=during", "--model.replay_batch_size=5"],
    "recipes under projection": ["lss_trgp", "task", *EXACT, *RECIPES],
    "strong penalty": ["lss_sgp", "task", *EXACT, "--model.soft_weight", "0.05", "--model.batch_statistics", "true"],
    "plateau": ["ewc", "domain", *EXACT, "--model.schedule", "plateau", "--model.momentum", "0.5"],
    "corrected bias": ["bic", "class", *EXACT, "--model.memory_size", "14"],
    "random layers": ["er", "class", *EXACT, "--model.network", "support.Noisy"],
    "own teacher": ["finetune", "class", *EXACT, "--model=own_methods.Herding"],
    "own adapters": ["finetune", "task", *EXACT, "--model=own_methods.AdapterForEachTask"],
    "own phases": ["finetune", "class", *EXACT, "--model=own_methods.BiasCorrection"],
    "own head": ["finetune", "task", *EXACT, "--model=own_methods.ProjectorForEachTask", "--model.optimizer=AdamW"],
    "blurry": ["er", "class", *EXACT, "--data.blurry_classes=1", "--data.mask_unseen=always", "--data.test_every=20"],
    "online": ["derpp", "class", *EXACT, "--data.task_sizes=[3,1,2]", "--model.epochs=1", "--data.steps_per_batch=2"],
    "projected LoRA": [
        "lss_sgp",
        "class",
        *ADAPTED,
        "--model.network.adapter=LoRA",
        "--data.flip=true",
        "--data.views=2",
    ],
    "parallel adapter": ["er", "class", *ADAPTED, "--model.network.adapter=ParallelAdapter"],
    **{method: [method, "class", *ADAPTED] for method in ADAPTER_METHODS},
    "one rank, then two": ["lss_trgp", "task", *EXACT],
    "two ranks, then one": ["er", "task", *EXACT, "--data.first_tasks", "2"],
}


def run(data, folder, name, *more):
    method, scenario, *extra = CASES[name]
    fit(data, folder, method, *extra, *more, scenario=scenario)


@pytest.fixture(scope="module")
def two(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with contextlib.chdir(folder):
        run(data, "two/one rank, then two", "one rank, then two", "--data.first_tasks", 2)
        write_classes("pets", ["cat", "dog"])
        write_classes("farm", ["cow", "hen"], 9)
        launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
        launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
        command = [*launch, ROOT / "tests/ranks_worker.py", data, json.dumps(CASES)]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "XDG_CACHE_HOME": str(folder / "cache")}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stderr[-4000:]
        run(data, "two/two ranks, then one", "two ranks, then one", "--data.first_tasks", 3)
    return folder / "two"


@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize("name", CASES)
def test_two_ranks_equal_one(data, two, name):
    run(data, "one", name, "--data.first_tasks", 3)
    found, expected = tensors(two / name), tensors("one")
    assert {key: value.shape for key, value in found.items()} == {key: value.shape for key, value in expected.items()}
    # A basis is defined only up to sign, so the weights stand for the memories that shaped them.
    weights = [
        {key: state[key] for key in state if key.startswith(("net.", "reservoir.", "probes."))}
        for state in (found, expected)
    ]
    torch.testing.assert_close(*weights, rtol=1e-7, atol=1e-8)
    for figures in ("matrix", "pooled_acc", "task_il_acc", "anytime"):
        assert outcome(two / name).get(figures) == outcome("one").get(figures)
    assert results(two / name)["device"]["ranks"] == (1 if name.endswith("one") else 2)
    torch.testing.assert_close(*(torch.load(two / name / f"rank{rank}.pt") for rank in (0, 1)), rtol=0, atol=0)


@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize("name", LEARNERS)
def test_two_ranks_teach_a_learner_what_one_does(two, name):
    expected = teach(two.parent, "one", name)
    assert [json.loads((two / f"{name}-{rank}.json").read_text()) for rank in (0, 1)] == [expected] * 2
    assert expected[-1] == "farm" and len(results(two / name)["matrix"]) == 1
    if name == "default learner":
        heads = [[*map(torch.from_numpy, read_stored(run).head)] for run in (two / name, Path("one"))]
        torch.testing.assert_close(*heads, rtol=1e-3, atol=1e-3)
    else:
        torch.testing.assert_close(tensors(two / name), tensors("one"), rtol=1e-6, atol=1e-7)
    assert results(two / name)["device"]["ranks"] == 2


@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("settings", "different settings"),
        ("data", "different data"),
        ("checkpoints", "different checkpoints"),
        ("draws", "ranks cannot share"),
    ],
)
def test_ranks_that_disagree_stop(two, name, cause):
    assert all(cause in json.loads((two / f"refusals-{rank}.json").read_text())[name] for rank in (0, 1))


@pytest.mark.xdist_group("ranks")
@pytest.mark.skipif(sys.platform != "linux", reason="threads are listed from /proc")
@pytest.mark.parametrize("rank", [0, 1])
def test_no_gloo_thread_is_left_to_abort_a_rank_as_it_exits(two, rank):
    names = json.loads((two / f"threads-{rank}.json").read_text())
    assert names and not [name for name in names if "gloo" in name]
