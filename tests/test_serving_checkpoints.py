"""``cllight.load`` for a learner whose state is a checkpoint: it equals the method, and runs none of its code."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from support import QUIET, ROOT, SMALL_BACKBONE, files_in, refusal, write_classes
from test_export import LINEAR
from test_released import unpack
from test_serving import PHOTOS, assert_same
from test_user_code import MINE, project  # noqa: F401

import cllight
from cllight.errors import CllightError
from cllight.learner import corrections, restored_model
from cllight.learner.guarded import bundled_method
from cllight.learner.learner_graph import learner_bundle
from cllight.learner.store import LearnerFolder
from cllight.serving import graphs, loading
from cllight.serving.graphs import LEARNER_GRAPH

SMALL = ["--model.network=cllight.networks.MLP", "--model.network.hidden=[12]", "--data.image_size=8"]
KINDS = {
    "ridge": (SMALL_BACKBONE, ["all"]),
    "trgp": ([*SMALL, "--data.scenario=task", "--model.epochs=2"], ["task pets", "task farm"]),
    "icarl": ([*SMALL, "--model.epochs=2"], ["all"]),
}


def photos():
    Path("photos").mkdir()
    for index, photo in enumerate(PHOTOS[:8]):
        photo.save(f"photos/{index}.png")
    return sorted(Path("photos").iterdir())


def convert_here(run):
    """What the process that ``load`` starts would do."""
    bundle = learner_bundle(Path(run), lambda checkpoint: bundled_method(checkpoint, Path(run)))
    graphs.keep_learner_graph(Path(run), bundle)
    return bundle


@pytest.mark.parametrize("method", KINDS)
def test_the_graph_answers_as_the_method_does(method, monkeypatch):
    (options, names), paths = KINDS[method], photos()
    cllight.learn(
        "run", write_classes("pets", ["cat", "dog"]), "-c", f"configs/methods/{method}.yaml", *options, *QUIET
    )
    cllight.learn("run", write_classes("farm", ["cow", "dog"], start=50), *QUIET)
    tasks = ["pets", "farm"] + [None] * ("all" in names)
    asked = {"top": 3, "unknown": method == "ridge"}
    expected = {task: cllight.predict("run", "photos", task=task, **asked) for task in tasks}
    assert list(convert_here("run").graphs) == names
    monkeypatch.setattr(restored_model, "installed_method", None)
    monkeypatch.setattr(loading, "_converted_elsewhere", None)
    for task in tasks:
        assert_same(cllight.load("run").predict(paths, task=task, **asked), expected[task], 1e-3)
        assert_same(cllight.predict("run", "photos", task=task, **asked), expected[task], 1e-3)
    if method == "ridge":
        assert any(answer.unknown for answer in expected[None])
        kept = cllight.predict("run", write_classes("fresh", ["cat", "cow"], start=100), unknown=True)
        assert sum(answer.unknown for answer in kept) <= 4
    else:
        assert "needs 20 scored images of pets and has 4" in refusal(
            ["predict", "run", "photos", "--task=pets", "--unknown"]
        )
    if None not in tasks:
        assert "give --task, one of pets, farm" in refusal(["predict", "run", "photos"])


@pytest.mark.parametrize(("archive", "name"), [("backbones/version-1", "squash"), ("backbones/version-1", "timm")])
def test_a_released_learner_loads(archive, name):
    unpack(ROOT / f"tests/released/{archive}.tar.xz")
    expected = cllight.predict(name, "first")
    convert_here(name)
    assert_same(cllight.load(name).predict(answer.path for answer in expected), expected, 1e-3)


@pytest.fixture
def trained():
    options = ["-c", "configs/methods/er.yaml", *LINEAR, *QUIET]
    cllight.learn("run", write_classes("pets", ["cat", "dog"], 8), *options)


def test_load_converts_in_another_process_once_and_a_stale_graph_never_answers(trained):
    (expected,) = cllight.predict("run", "pets/cat/0.png")
    source = """
import sys
sys.modules.update(dict.fromkeys(["torch", "lightning"]))
import cllight
print(cllight.load(".").predict("../pets/cat/0.png").confidence)
import subprocess
subprocess.run = None
cllight.load(".")
"""
    Path("run/yaml.py").write_text("raise SystemExit('a module of the learner was imported')")
    printed = subprocess.check_output([sys.executable, "-c", source], cwd="run")
    assert float(printed) == pytest.approx(expected.confidence, abs=1e-4)
    resident, stale = cllight.load("run"), read_graph()
    cllight.learn("run", write_classes("farm", ["cow"], 8), *QUIET)
    assert not Path("run", LEARNER_GRAPH).exists()
    stale.write(Path("run", LEARNER_GRAPH))
    assert not read_graph() and cllight.predict("run", "farm/cow/0.png")[0].label == "cow"
    assert resident.classes == ["cat", "dog"] and resident.predict("farm/cow/0.png").label != "cow"
    graphs.keep_learner_graph(Path("run"), stale)  # as a slow ``load`` would
    assert not Path("run", LEARNER_GRAPH).exists()


def test_no_graph_outlives_a_forget_and_the_next_knows_only_what_is_left(trained):
    cllight.learn("run", write_classes("zoo", ["aardvark"], 8), *QUIET)
    cllight.learn("run", write_classes("farm", ["cow", "hen"], 8), *QUIET)
    convert_here("run")
    left_by_a_kill = shutil.copy(Path("run", LEARNER_GRAPH), f"run/.{LEARNER_GRAPH}.partial.1")
    assert b"aardvark" in Path(left_by_a_kill).read_bytes()
    corrections.forget(LearnerFolder(Path("run")), [], [], ["zoo"])
    assert not any(b"aardvark" in content for content in files_in("run").values())
    paths = photos()
    expected = {task: cllight.predict("run", "photos", task=task) for task in (None, "2")}
    convert_here("run")
    predictor = cllight.load("run")
    assert (predictor.classes, predictor.tasks) == (["cat", "dog", "cow", "hen"], ["pets", "farm"])
    for task, answers in expected.items():
        assert_same(predictor.predict(paths, task=task), answers, 1e-3)


def read_graph():
    return loading.kept_graph(Path("run"))


@pytest.mark.parametrize(
    "body",
    [
        {"class_path": "theirs.Network"},
        {"class_path": "cllight.networks.small.nn.Identity"},
        {"class_path": "cllight.methods.base.LightningModule"},
        {"class_path": "cllight.runs.fit.Fit"},
        {"class_path": "cllight.networks.Timm", "init_args": {"options": {"x": [{"class_path": "theirs.Network"}]}}},
        {"class_path": "cllight.networks.Timm", "init_args": {"name": "local-dir:pets"}},
    ],
)
def test_only_cllights_own_classes_are_made(body, monkeypatch):
    Path("theirs.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.syspath_prepend(".")
    config = {"model": {"class_path": "cllight.methods.ER", "init_args": {"network": body}}}
    rest = {"state_dict": {"_extra_state": {"cursor": {"seed": 0}}}, "recipe": {}, "cllight_format": 4}
    with pytest.raises(CllightError, match="export RUN --serving"):
        bundled_method({"config": yaml.safe_dump(config), **rest}, Path("run"))


def test_a_learner_of_the_users_classes_loads_once_its_owner_has_prepared_it(project, monkeypatch):  # noqa: F811
    cllight.learn("run", write_classes("pets", ["cat", "dog"], 8), *MINE, "--data.image_size=8", *QUIET)
    paths, before = photos(), files_in("run")
    expected = cllight.predict("run", "photos")
    with pytest.raises(CllightError, match=r"cannot load run: it names mine.*--serving"):
        cllight.load("run")
    assert files_in("run") == before
    cllight.export("run", serving=True)
    shutil.copytree("run", "given away")
    monkeypatch.setattr(LearnerFolder, "load", None)
    monkeypatch.setattr(torch, "load", None)
    assert_same(cllight.load("given away").predict(paths), expected)


def test_predict_runs_no_code_that_came_with_a_learner_unless_it_is_trusted(project):  # noqa: F811
    cllight.learn("run", write_classes("pets", ["cat", "dog"], 4), *MINE, "--data.image_size=8", *QUIET)
    expected, checkpoint = cllight.predict("run", "pets"), LearnerFolder(Path("run")).load()
    Path("run/brought.py").write_text("open('it ran', 'w').close()\nfrom mine_network import Flat")
    for path, cause in (("argparse.Namespace", "no network or method"), ("run.brought.Flat", "came with this learner")):
        torch.save(checkpoint | {"config": checkpoint["config"].replace("mine_network.Flat", path)}, "run/last.ckpt")
        assert cause in refusal(["predict", "run", "pets"]) and not Path("it ran").exists()
    assert cllight.predict("run", "pets", trust=True) == expected and Path("it ran").exists()
    del sys.modules["run"], sys.modules["run.brought"]
