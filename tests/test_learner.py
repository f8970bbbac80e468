"""``learn``, ``forecast``, ``predict``, ``export`` and ``undo``."""

import csv
import io
import json
import os
import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    METHODS,
    QUIET,
    SMALL_BACKBONE,
    Interrupted,
    files_in,
    fit,
    picture,
    refusal,
    results,
    tensors,
    write_classes,
)

import cllight
from cllight.cli import main
from cllight.errors import CllightError
from cllight.learner.store import LearnerFolder
from cllight.runs import saving
from cllight.runs.checkpoint import load_checkpoint

TRAINABLE = ["--model.network=support.Tiny", "--data.image_size=8", "--model.lr=0.01", "--model.epochs=8"]


def learn(folder, *options, run="run", **keywords):
    first = [] if Path(run, "config.yaml").exists() or "--model.network=support.Tiny" in options else SMALL_BACKBONE
    return cllight.learn(run, folder, *first, *QUIET, *options, **keywords)


def method_file(name):
    return ["-c", f"configs/methods/{name}.yaml", *["--model.width=64"] * (name == "ranpac")]


def labels(folder, run="run", **keywords):
    return {(Path(each.path).parent.name, each.label) for each in cllight.predict(run, folder, **keywords)}


def exported(file, paths):
    from PIL import Image

    extra = {"classes.json": ""}
    model = torch.export.load(file, extra_files=extra).module()
    scores = torch.cat([model(torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)[None]) for path in paths])
    return [json.loads(extra["classes.json"])[index] for index in scores.argmax(1)], scores.amax(1).tolist()


def assert_export_agrees(folder, task=None):
    cllight.export("run", "model.pt2", task)
    expected = cllight.predict("run", folder, task=task)
    names, confidences = exported("model.pt2", [each.path for each in expected])
    assert names == [each.label for each in expected]
    assert confidences == pytest.approx([each.confidence for each in expected], abs=1e-4)


@pytest.fixture
def two():
    return write_classes("pets", ["cat", "dog"]), write_classes("farm", ["cow", "dog", "hen"], start=100)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "joint"])
def test_any_method_learns_on_after_the_old_folder_is_gone(two, method):
    heads = ["--data.scenario=task"] * ("trgp" in method)
    own_rate = ["--model.lr=0.003"] * (method == "adam_nscl")
    (first,) = learn("pets", *TRAINABLE, *method_file(method), *heads, *own_rate)
    shutil.rmtree("pets")
    old, new = learn("farm")
    assert (first.before, old.before, new.name) == (None, first.after, "farm") and first.after == 100
    assert new.before <= 100 / 3 + 1e-9 and old.after + new.after > 90
    assert results("run")["classes"] == ["cat", "dog", "cow", *["dog"] * len(heads), "hen"]
    assert {label for _, label in labels("farm", task="farm")} <= {"cow", "dog", "hen"}


@pytest.mark.parametrize("method", ["spectral", "derpp", "lwf_probes"])
def test_stored_logits_hold_off_classes_that_did_not_exist(method):
    learn(
        write_classes("a", ["cat", "dog"], 30),
        *TRAINABLE,
        "--model.network=cllight.networks.MLP",
        "--model.lr=0.002",
        "--model.epochs=25",
        *method_file(method),
    )
    old, new = learn(write_classes("b", ["cow", "hen"], 30))
    assert (old.after, new.after) == (100, 100)


def test_the_default_learner_moves_between_machines(two, tmp_path, monkeypatch):
    learn("pets")
    shutil.move("run", "elsewhere")
    shutil.rmtree("pets")
    shutil.rmtree(tmp_path / "cache")
    assert [score.after for score in learn("farm", run="elsewhere")] == [100, 100]
    found = results("elsewhere")
    assert (found["held_out_examples"], found["acc"]) == (70, 100)
    assert labels(write_classes("unseen", ["cat", "dog", "hen"], 3, 500), "elsewhere") == {
        ("cat", "cat"),
        ("dog", "dog"),
        ("hen", "hen"),
    }


def test_a_folder_counts_once(two):
    learn("pets")
    before = files_in("run")
    shutil.copytree("pets", "renamed")
    assert [score.name for score in learn("renamed")] == ["pets"] and files_in("run") == before
    write_classes("pets", ["dog", "rat"], 5, 50)
    assert [score.name for score in learn("pets")] == ["pets", "pets (2)"]
    assert "left out 28 images that this learner has already seen" in results("run")["notes"]
    picture("cat", 0).save(write_classes("mislabelled", ["hen"]) / "hen/cat.png")
    with pytest.raises(CllightError, match=r"hen/cat\.png: the same image was learnt before as cat"):
        learn("mislabelled")


def test_undo_goes_back_exactly(two):
    states = []
    for index, folder in enumerate(["pets", "farm", *(write_classes(name, [name]) for name in ("ant", "bee", "fox"))]):
        learn(folder, *method_file("ridge"), "--trainer.logger=true", *["--model.regularisation=1"] * (index == 4))
        states.append({path: content for path, content in files_in("run").items() if path.parts[0] != "undo"})
    for name, state in zip(("fox", "bee", "ant"), states[-2::-1], strict=False):
        assert cllight.undo("run") == name
        found = {path: content for path, content in files_in("run").items() if path.parts[0] != "undo"}
        assert found.keys() == state.keys() and all(
            found[Path(each)] == state[Path(each)] for each in ("last.ckpt", "config.yaml")
        )
        assert results("run")["matrix"] == json.loads(state[Path("results.json")])["matrix"]
    assert "used up" in refusal(["undo", "run"])
    learn("pets", run="short")
    assert cllight.undo("short") == "pets" and not Path("short/last.ckpt").exists()


def test_an_interrupted_task_leaves_the_old_learner_and_resumes(two, monkeypatch, caplog):
    monkeypatch.setattr(saving, "WORK_PER_SAVE", 0)
    for run in ("run", "whole"):
        learn("pets", *TRAINABLE, *method_file("spectral"), run=run)
    expected, before = learn("farm", run="whole"), cllight.predict("run", "farm")
    for options in (["--model.lr=0.5"], [], [], []):
        with pytest.raises(Interrupted):
            learn("farm", *options, "--trainer.callbacks=support.InterruptAfterEachSave")
        assert cllight.predict("run", "farm") == before
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(LearnerFolder, "commit", lambda *_: (_ for _ in ()).throw(Interrupted))
        learn("farm")
    assert learn("farm") == expected and caplog.text.count("starting afresh") == 1
    torch.testing.assert_close(tensors("run"), tensors("whole"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["learn", "run", "farm", "-c", "configs/methods/er.yaml"], "keeps the method and network it began with"),
        (["learn", "run", "farm", "--model.network.image_size=64"], "image_size was 32"),
        (["learn", "run", "farm", "--model.epoch=3"], "did you mean epochs"),
        (["learn", "new", "farm", "--method=best_adapter"], "give -c configs/methods/best_adapter.yaml"),
        (["learn", "run", "farm", "--name", "pets"], "already has a task named pets"),
        (["learn", "run", "farm", "--trainer.enable_checkpointing=false"], "has to save"),
        (["learn", "run", "nowhere"], "no folder or CSV file nowhere"),
        (["learn", "run", "farm/cow"], "holds no class folder"),
        (["learn", "farm", "run"], "not empty"),
        (["learn", "new", "farm", *SMALL_BACKBONE, "-c", "configs/methods/joint.yaml"], "needs the old data"),
        (
            ["learn", "new", "farm", *TRAINABLE, *method_file("er"), "--model.optimizer=sgd", "--model.lr=1e30"],
            "diverged",
        ),
        (["learn", "run"], "FOLDER"),
        (["predict", "farm", "farm"], "holds no learner"),
        (["predict", "run", "nowhere.png"], "nowhere.png"),
        (["predict", "run", "farm", "--task", "zoo"], "the tasks are pets"),
        (["export", "run", "run/last.ckpt"], "cannot export over"),
        (["undo", "farm"], "holds no learner"),
        (["fit", "--trainer.default_root_dir=run"], "holds a different run"),
    ],
)
def test_a_refusal_changes_nothing(two, words, cause):
    learn("pets")
    before = files_in("run"), files_in("farm")
    assert cause in refusal(words)
    assert (files_in("run"), files_in("farm")) == before and not Path("new").exists()


def test_a_benchmark_run_is_not_a_learner(data, two):
    fit(data, "run")
    assert "not a learner" in refusal(["learn", "run", "pets"])


@pytest.mark.parametrize(
    "options",
    [
        method_file("ridge"),
        method_file("class_means"),
        [*TRAINABLE, "--model.network=cllight.networks.MLP", *method_file("er"), "--model.memory_size=12"],
    ],
)
def test_rare_tiny_and_single_classes(options):
    learn(write_classes("one", {"cat": 1}), *options)
    learn(write_classes("skewed", {"dog": 250, "hen": 2}))
    learn(write_classes("single", {"cow": 3}))
    names = ["cat", "dog", "hen", "cow"]
    assert labels(write_classes("unseen", names, 3, 900)) >= {(name, name) for name in names}
    assert results("run")["unscored_classes"] == (
        ["cat", "hen", "cow"] if "--model.memory_size=12" in options else ["cat"]
    )


@pytest.mark.parametrize("method", ["whitened_means", "ridge"])
def test_the_held_out_set_can_be_turned_off(two, method, caplog):
    learn("pets", *method_file(method), "--data.held_out=0")
    old, new = learn("farm", "--trainer.logger=true")
    assert (old.before, old.after, new.after) == (None, None, 100)
    assert (results("run")["matrix"], results("run")["held_out_examples"]) == ([[100], [None, 100]], 0)
    assert not any(b"cat/0.png" in content for content in files_in("run").values())
    if method == "ridge":
        state = load_checkpoint(Path("run/last.ckpt"))["FolderStream"]
        assert not any(part["inputs"].untyped_storage().nbytes() for part in (*state["tasks"], state["sample"]))
    assert "no held-out set" in refusal(["forecast", "run", "farm"])
    assert "it keeps no photo to score them on" in caplog.text and "A class needs" not in caplog.text
    learn(write_classes("zoo", ["emu"], 3), "--data.held_out=5")
    assert "A class needs" in caplog.text and "still keeps" not in caplog.text
    learn("zoo", "--data.held_out=0")
    assert "still keeps 3 photos from earlier calls, as features" in caplog.text


@pytest.mark.parametrize(
    "options", [method_file("ranpac"), [*method_file("finetune"), "--model.lr=0.02"], method_file("spectral")]
)
def test_a_forecast_on_a_frozen_backbone_is_what_learn_gives(options, capsys):
    learn(write_classes("a", ["cat", "dog", "rat"], 30), *options)
    twins = write_classes("b", ["cat", "cow"], 30, 100)
    (twins / "cat").rename(twins / "lynx")
    before = files_in("run")
    main(["forecast", "run", "b", "--json", "--trainer.accelerator=cpu"])
    found = json.loads(capsys.readouterr().out)
    assert files_in("run") == before and Path("logs/forecasts/run-b.png").exists()
    old, _ = learn("b")
    assert found["exact"] and [
        (task["name"], task["accuracy_now"], task["accuracy_after"]) for task in found["tasks"]
    ] == [("a", old.before, old.after)]
    if "finetune" in options[1]:
        assert old.after < old.before and ("cat", "lynx") in [
            (risk["name"], risk["mistaken_for"]) for risk in found["classes_at_risk"]
        ]


def test_a_quick_forecast_for_a_trainable_network_says_that_it_is_rough(two, capsys):
    learn("pets", *TRAINABLE, *method_file("finetune"))
    main(["forecast", "run", "farm", "--quick", "--plot", "risk.png"])
    assert "30% of the steps" in " ".join(capsys.readouterr().out.split()) and Path("risk.png").exists()
    assert [task.accuracy_after for task in cllight.forecast("run", "pets").tasks] == [100]


def test_predict_prints_text_that_stays_text(capsys):
    names = ["=1+1", 'big, "red"', "café", "猫"]
    learn(write_classes("-odd", names).absolute())
    Path("-odd/猫/broken.png").write_text("not a picture")
    assert "1 of the files" in refusal(["predict", "run", "--", "-odd"])
    printed = capsys.readouterr()
    heading, *rows = csv.reader(io.StringIO(printed.out))
    assert heading == ["path", "label", "confidence"] and len(rows) == 56 and "broken.png" in printed.err
    assert {row[1] for row in rows} == {"'=1+1", *names[1:]} and all(
        row[0].startswith("'-odd/") and 0.5 < float(row[2]) <= 1 for row in rows
    )
    (alone,) = cllight.predict("run", rows[20][0][1:])
    assert (alone.label, f"{alone.confidence:.3f}") == (rows[20][1], f"{float(rows[20][2]):.3f}")


@pytest.mark.parametrize(
    ("options", "task"),
    [
        (method_file("ranpac"), None),
        ([*method_file("er"), "--model.network.unfrozen_blocks=1", "--model.epochs=1"], None),
        ([*TRAINABLE, *method_file("er")], "farm"),
        ([*TRAINABLE, *method_file("trgp"), "--data.scenario=task"], "farm"),
        ([*TRAINABLE, "--model.network=cllight.networks.LeNet", *method_file("sgp")], None),
    ],
)
def test_an_export_predicts_the_same(two, options, task):
    learn("pets", *options)
    learn("farm")
    for index, size in enumerate([(50, 31), (20, 90), (33, 33)]):
        Path("mixed").mkdir(exist_ok=True)
        picture("cow", 700 + index, size).save(f"mixed/{index}.png")
    assert_export_agrees("mixed", task)
    with zipfile.ZipFile("model.pt2") as archive:
        names = " ".join(torch.export.load("model.pt2").state_dict)
        assert all(str(Path(cllight.__file__).parent).encode() not in archive.read(name) for name in archive.namelist())
    assert not any(word in names for word in ("reservoir", "fitting", "memories"))


@pytest.mark.parametrize("method", ["ridge", "class_means"])
def test_a_class_topped_up_a_photo_at_a_time_is_weighed_as_if_it_came_at_once(method):
    settings = [*method_file(method), "--data.held_out=0"]
    whole = write_classes("whole", {"cat": 20, "dog": 26})
    learn(whole, *settings, run="once")
    learn(write_classes("growing", {"cat": 20, "dog": 20}), *settings)
    for count in range(21, 27):
        learn(write_classes("growing", {"dog": count}))
    sums = [state["fitting.by_class"] + state["held_out.by_class"] for state in (tensors("run"), tensors("once"))]
    torch.testing.assert_close(*sums)
    assert all(each.label in each.path for each in cllight.predict("run", whole))


def test_undo_recovers_from_a_damaged_checkpoint(two):
    learn("pets", *method_file("ridge"))
    before = Path("run/last.ckpt").read_bytes()
    learn("farm")
    Path("run/last.ckpt").write_bytes(b"")
    assert "cllight undo" in refusal(["predict", "run", "farm"])
    cllight.undo("run")
    assert Path("run/last.ckpt").read_bytes() == before and len(results("run")["matrix"]) == 1


def test_odd_names_and_the_callers_random_state(two, monkeypatch):
    Path(os.fsdecode(b"pets/cat/caf\xe9.txt")).touch()
    states = random.getstate(), torch.get_rng_state().tolist()
    learn("pets", name="caf\u00e9")
    assert any(r"caf\xe9.txt" in note for note in results("run")["notes"])
    monkeypatch.chdir("pets/cat")
    assert len(cllight.predict("../../run", "..", task="cafe\u0301")) == 28
    assert (random.getstate(), torch.get_rng_state().tolist()) == states


def test_stored_logits_hide_a_later_tasks_head():
    options = [*method_file("lwf_probes"), *TRAINABLE, "--data.scenario=task"]
    learn(write_classes("pets", ["cat", "dog"]), *options)
    learn(write_classes("farm", ["cow", "hen"]))
    state = tensors("run")
    assert (state["probes.logits"][state["probes.task"] == 0, 2:] < -1e8).all()


def test_a_coreset_gives_a_class_taught_twice_one_share():
    learn(write_classes("first", ["cat", "dog"]), *method_file("best_replay"), *TRAINABLE, "--model.memory_size=12")
    learn(write_classes("second", ["cat", "hen"], start=50))
    state = tensors("run")
    assert state["memory.y"].bincount().tolist() == [4, 4, 4]
    assert state["memory.task"][state["memory.y"] == 0].tolist() == [0, 0, 1, 1]
