"""What ``learn`` tells its user, and what ``undo`` leaves."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from support import QUIET, SMALL_BACKBONE, arguments, files_in, picture, refusal, results, write_classes

import cllight
from cllight.callbacks import TaskCallback
from cllight.cli import main
from cllight.errors import StoppedError
from cllight.methods import Method
from cllight.runs.plots import Curves

TINY = ["--model.network=support.Tiny", "--data.image_size=8"]


def test_learn_prints_its_classes(capsys):
    main(["learn", "run", str(write_classes("pets", {"cat": 5, "dog": 1})), *TINY, *QUIET])
    assert capsys.readouterr().out.startswith("2 new classes: cat (5), dog (1)\ntask ")
    write_classes("farm/train", {"cow": 6, "dog": 3}, start=10)
    write_classes("farm/test", {"cow": 2}, start=20)
    main(["learn", "run", "farm", *QUIET])
    assert capsys.readouterr().out.splitlines()[:3] == [
        "1 new class: cow (6, and 2 to test)",
        "1 known class: dog (3 more, had 1)",
        "confidence is calibrated on 17 images, so it may be off by up to 24 points",
    ]


def test_names_that_are_nearly_the_same(caplog):
    cllight.learn("run", write_classes("first", ["sea lion", "seal", "Straße"], 2), *TINY, *QUIET)
    assert "differ only" not in caplog.text
    cllight.learn("run", write_classes("second", ["Sea_Lion", "sealion", "STRASSE"], 2), *QUIET)
    assert '"sea lion" and "Sea_Lion" and "sealion" differ only in case, spaces or underscores' in caplog.text
    assert '"Straße" and "STRASSE" differ only' in caplog.text and '"seal"' not in caplog.text


def test_warnings_and_skipped_files_are_told_every_time(caplog):
    Path("photos/cat").mkdir(parents=True)
    Path("photos/cat/broken.png").write_text("not a picture")
    write_classes("photos", ["Cat", "hen"], 1)
    every_time = ("broken.png", "differ only in case", "cannot be scored, and no accuracy")
    for call, (command, images) in enumerate([("learn", 2), ("forecast", 4), ("learn", 4), ("learn", 4)]):
        caplog.clear()
        getattr(cllight, command)("run", write_classes("photos", ["cat"], images), *TINY, *QUIET, skip_problems=True)
        assert [caplog.text.count(words) for words in every_time] == [1, 1, 1]
        assert caplog.text.count("trains no network") == (call < 3)  # the last call has nothing new to learn
    assert sum("broken.png" in note for note in results("run")["notes"]) == 2


def test_a_closed_form_head_refuses_to_unfreeze(data):
    unfrozen = [*SMALL_BACKBONE, "--model.network.unfrozen_blocks=1"]
    learn = ["learn", "new", write_classes("pets", ["cat", "dog"], 4), *unfrozen, *QUIET]
    fit = ["fit", *arguments(data, "run", "class_means", *unfrozen, network="cllight.networks.Backbone")]
    assert all("unfrozen_blocks has no effect" in refusal(words) for words in (learn, fit))
    assert not Path("new").exists()


class Drawing(Method):
    def curves(self):
        return {
            name: Curves(name, "task", {"line": [1] * len(self.history)}) for name in ("own", f"{len(self.history)}")
        }


def test_undo_brings_back_the_plots_and_leaves_the_users():
    def pictures():
        return {path.name: path.read_bytes() for path in Path("run").glob("*.png")}

    options = ["--model=test_learner_reports.Drawing", *TINY, "--model.epochs=1", *QUIET, "--trainer.logger=true"]
    cllight.learn("run", write_classes("pets", ["cat", "dog"], 4), *options)
    picture("cat", 0).save("run/mine.png")
    shutil.copy("run/own.png", "run/my copy.png")
    first = pictures()
    cllight.learn("run", write_classes("farm", ["cow"], 4), *options)
    second = pictures()
    assert second.keys() ^ first.keys() == {"1.png", "2.png"} and second["own.png"] != first["own.png"]
    cllight.learn("run", write_classes("zoo", ["yak"], 4), *QUIET)
    for expected in ({"mine.png": first["mine.png"], "my copy.png": first["my copy.png"]}, second, first):
        assert pictures() == expected
        cllight.undo("run")
    assert sorted(str(path) for path in files_in("run") if path.parts[0] != "undo") == ["mine.png", "my copy.png"]


class Terminate(TaskCallback):
    def on_epoch_recorded(self, method, metrics):
        os.kill(os.getpid(), signal.SIGTERM)


class AskToStop(TaskCallback):
    def on_epoch_recorded(self, method, metrics):
        method.trainer.should_stop = True


@pytest.mark.parametrize("stopper", ["Terminate", "AskToStop"])
def test_a_learn_that_ends_early_fails_and_can_go_on(stopper, caplog):
    options = ["-c", "configs/methods/er.yaml", *TINY, "--model.epochs=6", *QUIET]
    pets, farm = write_classes("pets", ["cat", "dog"]), write_classes("farm", ["cow"])
    Path("farm/cow/notes.txt").touch()
    for run in ("run", "whole"):
        cllight.learn(run, pets, *options)
    before, stop = Path("run/last.ckpt").read_bytes(), f"--trainer.callbacks=test_learner_reports.{stopper}"
    with pytest.raises(StoppedError, match="the learner is unchanged; run the same command again"):
        cllight.forecast("run", farm, *QUIET, stop)
    with pytest.raises(StoppedError, match="not learnt yet, so keep them; the same command continues"):
        cllight.learn("run", farm, *QUIET, stop)
    assert Path("run/last.ckpt").read_bytes() == before
    caplog.clear()
    resumed = cllight.learn("run", farm, *QUIET)
    assert caplog.text.count("notes.txt") == 1 and resumed == cllight.learn("whole", farm, *QUIET)
