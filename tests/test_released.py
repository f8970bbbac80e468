"""What a released version stored opens whole in this one. ``record_release`` makes the archives."""

import json
import tarfile
from pathlib import Path

import pytest
import torch
from record_release import LEARNERS
from support import QUIET, ROOT, arguments, results, tensors, write_classes

import cllight
from cllight.callbacks import TaskCallback
from cllight.fitting.fit import Fit
from cllight.learning.learner_fit import LearnerFit
from cllight.runs.results import read_results

ARCHIVES = sorted((ROOT / "tests/released").glob("*.tar.xz"))


def stored_runs():
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            names = [Path(name) for name in archive.getnames()]
        yield from (
            pytest.param(path, name.name, id=f"{path.name}-{name.name}") for name in names if name.parent.name == "runs"
        )


def unpack(path):
    with tarfile.open(path) as archive:
        archive.extractall(filter="data")


class StateAtStart(TaskCallback):
    def on_fit_start(self, trainer, method):
        self.state = {name: each.clone() for name, each in method.state_dict().items() if torch.is_tensor(each)}


@pytest.mark.parametrize(("archive", "method"), list(stored_runs()))
def test_a_stored_run_continues_with_all_its_state(archive, method):
    unpack(archive)
    run = f"runs/{method}"
    before, stored, loaded = read_results(Path(run, "results.json")), tensors(run), StateAtStart()
    fit = Fit(arguments(".", run, method))
    fit.trainer.callbacks.append(loaded)
    fit.run()
    torch.testing.assert_close({name: loaded.state[name] for name in stored}, stored, rtol=0, atol=0)
    after = results(run)
    assert len(after["matrix"]) == 3 and after["matrix"][:2] == before["matrix"][:2]


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_stored_learner_predicts_learns_and_undoes(archive, name, monkeypatch):
    def assert_answers_as_stored():
        # Formats 1 and 2 gave the network's own softmax. Each later one stores its calibration.
        with monkeypatch.context() as patch:
            if archive.name < "format-3":
                patch.setattr(LearnerFit, "confidence_scale", lambda *_: 1.0)
            found = cllight.predict(name, "first", "second")
        expected = json.loads(Path(f"{name}.json").read_text())
        assert [(each.path, each.label) for each in found] == [(each["path"], each["label"]) for each in expected]
        assert [each.confidence for each in found] == pytest.approx([each["confidence"] for each in expected], abs=1e-3)

    unpack(archive)
    assert_answers_as_stored()
    scores = cllight.learn(name, write_classes("third", ["dog"], 8), *QUIET)
    assert [score.name for score in scores] == ["first", "second", "third"]
    assert cllight.undo(name) == "third"
    assert_answers_as_stored()
    assert cllight.undo(name) == "second"
    assert results(name)["classes"] == ["ant", "bee"]
