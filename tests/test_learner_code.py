"""A learner cannot begin again, so it takes any edit of the user's code that leaves its answers alone."""

import shutil
from pathlib import Path

import pytest
import torch
from support import QUIET, files_in, refusal, write_classes
from test_user_code import MINE, edit, project  # noqa: F401

import cllight
from cllight.runs.checkpoint import load_checkpoint

OPTIONS = [*MINE, "--data.image_size=8", *QUIET]


@pytest.fixture(autouse=True)
def learner(project):  # noqa: F811
    cllight.learn("learner", write_classes("pets", ["cat", "dog"], 8), *OPTIONS)
    write_classes("farm", ["cow"], 8)


@pytest.mark.parametrize(
    ("name", "old", "new"), [("mine_base.py", "1.0", "1.1"), ("mine_network.py", "Linear(8)", "Linear(9)")]
)
def test_an_edit_that_changes_the_answers_is_refused_until_it_is_undone(name, old, new):
    before, answers = files_in("learner"), cllight.predict("learner", "pets")
    edit(name, old, new)
    for command, place in (("predict", "pets"), ("learn", "farm"), ("forecast", "farm"), ("export", "model.pt2")):
        assert f"{name} has changed this learner's answers" in refusal([command, "learner", place])
    assert files_in("learner") == before and not Path("model.pt2").exists()
    edit(name, new, old)
    assert cllight.predict("learner", "pets") == answers


def test_an_edit_of_the_loss_is_accepted_and_acts_from_the_next_task():
    shutil.copytree("learner", "unedited")
    cllight.learn("unedited", "farm", *QUIET)
    answers = cllight.predict("learner", "pets")
    edit("mine_late.py", new="FACTOR = -1.0")
    assert cllight.predict("learner", "pets") == answers
    cllight.learn("learner", "farm", *QUIET)
    heads = [
        load_checkpoint(Path(run, "last.ckpt"))["state_dict"]["net.head.weight"] for run in ("learner", "unedited")
    ]
    assert not torch.allclose(*heads)


def test_the_check_of_an_edit_does_not_change_what_is_learnt():
    shutil.copytree("learner", "unedited")
    cllight.learn("unedited", "farm", *QUIET)
    edit("mine_base.py", "FACTOR = 1.0", "FACTOR = 2.0 / 2")
    cllight.learn("learner", "farm", *QUIET)
    assert cllight.predict("learner", "pets", "farm") == cllight.predict("unedited", "pets", "farm")


def test_neither_command_restarts_a_learner():
    before = files_in("learner")
    assert "--restart" in refusal(["learn", "learner", "farm", "--restart"])
    assert "holds a learner" in refusal(["fit", "--trainer.default_root_dir=learner", "--restart"])
    assert files_in("learner") == before
