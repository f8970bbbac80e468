"""Pictures name tasks and classes, and a familiarity is a set of percentiles."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from support import QUIET, files_in, refusal, write_classes

import cllight
from cllight.cli import main
from cllight.learner.calibration import familiarity
from cllight.learner.costs import ClassRisk, Forecast, TaskForecast
from cllight.learner.pictures import draw_confusion, draw_forecast
from cllight.learner.scorecard import Answers, scorecard
from cllight.runs.lettering import LONGEST_LABEL, lettered
from cllight.runs.plots import draw_matrix

ODD = ["$x^$ or $5", "猫\U000f0000", "two\nlines", *(f"{'W' * 50}{letter}{'W' * 49}" for letter in "ab")]


def card_of(names, mistakes=()):
    labels = torch.arange(len(names)).repeat(2)
    predicted = labels.clone()
    for label, answer in mistakes:
        predicted[label] = answer
    return scorecard(names, Answers(labels, predicted))


def test_labels_are_short_distinct_and_in_letters_that_exist():
    labels = lettered(ODD).labels
    assert labels[0] == ODD[0] and labels[1].endswith(r"\U000f0000") and labels[2] == "two lines"
    assert len(set(labels)) == len(ODD) and max(map(len, labels)) <= LONGEST_LABEL


@pytest.mark.parametrize(
    "draw",
    [
        lambda: draw_confusion(card_of(ODD, [(0, 1)])),
        lambda: draw_confusion(card_of([f"class {number}" for number in range(30)])),
        lambda: draw_matrix([[50.0] * (row + 1) for row in range(len(ODD))], ODD),
        lambda: draw_forecast(
            Forecast(
                [TaskForecast(name, 90, 80, 9) for name in ODD], [ClassRisk(ODD[3], 9, 8, 9, ODD[4])], True, "", 0, []
            )
        ),
    ],
)
@pytest.mark.filterwarnings("error:Glyph")
def test_no_label_is_cut_off_or_covers_another(draw):
    figure = draw()
    figure.draw_without_rendering()
    axes = figure.axes[0]
    assert len(axes.get_yticklabels()) >= len(ODD)
    for axis in (axes.xaxis, axes.yaxis):
        boxes = [
            text.get_window_extent() for text in (*axis.get_ticklabels(), axis.label, axes.title) if text.get_text()
        ]
        assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_of_too_many_classes_the_worst_are_shown_with_their_rivals():
    axes = draw_confusion(card_of([f"c{number}" for number in range(1000)], [(700, 950)])).axes[0]
    assert [text.get_text() for text in axes.get_yticklabels()][:2] == ["c700", "c950"]
    assert axes.images[0].get_array()[0, :2].tolist() == [50, 50] and "worst of 1,000" in axes.get_title()


def test_a_folders_confusion_is_drawn_over_nothing_but_an_earlier_one(capsys):
    tiny = ["-c", "configs/methods/ridge.yaml", "--model.network=support.Tiny", "--data.image_size=8"]
    cllight.learn("run", write_classes("pets", ["cat", "dog"], 4), *tiny, *QUIET)
    write_classes("new", ["cat", "dog"], 2, start=9)
    before = files_in("run"), files_in("new")
    main(["test", "run", "new", "--json"])
    assert json.loads(capsys.readouterr().out)["confusion"] == cllight.test("run", "new").confusion
    main(["test", "run", "--plot", "logs/tests/run-new.png"])
    assert len([*Path("logs/tests").iterdir()]) == 1
    assert "not an earlier confusion plot" in refusal(["test", "run", "new", "--plot", "new/cat/9.png"])
    assert "needs it" in refusal(["test", "run", "new", "--plot", "run/last.ckpt", "--force"])
    assert (files_in("run"), files_in("new")) == before


@pytest.mark.parametrize("seed", range(3))
def test_familiarity_is_the_percentiles_of_classes_made_equally_large(seed):
    labels = torch.tensor([0] * 3 + [1] * 7 + [2] * 21)
    logits = torch.randn(31, 3, generator=torch.Generator().manual_seed(seed))
    evened = np.sort(logits.amax(1).repeat_interleave(21 // labels.bincount()[labels]).numpy())
    assert familiarity(logits, labels) == [evened[max(0, -(-63 * share // 100) - 1)] for share in range(101)]
    assert familiarity(logits[:19], labels[:19]) == []


def test_the_confusion_of_many_classes_is_made_a_row_at_a_time(capsys, monkeypatch):
    listed = card_of(ODD, [(0, 1)])
    monkeypatch.setattr("cllight.learner.scorecard.MOST_IN_LISTS", 1)
    sparse = card_of(ODD, [(0, 1)])
    assert not isinstance(sparse.confusion, list) and list(sparse.confusion) == listed.confusion
    assert sparse.confusion[1:] == listed.confusion[1:] and listed.confusion[0][1] == 1
    monkeypatch.setattr("cllight.learner.testing.test", lambda *_, **__: sparse)
    main(["test", "run", "--json"])
    assert json.loads(capsys.readouterr().out) == asdict(listed)
