"""A learner's confidence and scores hold on fresh images, however it was taught."""

import csv
import io
import random
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from PIL import Image
from support import CLOSED_FORM, QUIET, results, tensors

import cllight
from cllight.cli import main

NAMES = ["ant", "bee", "cat", "dog", "elk", "fox"]
PIXELS = ["--model.network=cllight.networks.MLP", "--model.network.hidden=[]", "--data.image_size=4"]


def write_overlapping(folder, names, numbers):
    """Classes so alike that about a fifth of fresh images are mistaken. A class and a number fix an image."""
    for name in names:
        label = NAMES.index(name)
        centre = np.random.default_rng(label).normal(128, 9, (4, 4, 3))
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            pixels = centre + np.random.default_rng([label, number, 1]).normal(0, 25, centre.shape)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(Path(folder, name, f"{number}.bmp"))
    return Path(folder)


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    return write_overlapping(tmp_path_factory.mktemp("fresh"), NAMES, range(1000, 1120))


def teach(run, method, *folders, options=()):
    first = [*PIXELS, "-c", f"configs/methods/{method}.yaml", *["--model.width=256"] * (method == "ranpac"), *options]
    return [cllight.learn(run, folder, *first * (not Path(run).exists()), *QUIET) for folder in folders][-1]


def in_groups(size, images):
    groups = [NAMES[start : start + size] for start in range(0, len(NAMES), size)]
    return [write_overlapping("-".join(group), group, range(images)) for group in groups]


def accuracy(predictions):
    return 100 * fmean(Path(each.path).parent.name == each.label for each in predictions)


def confidence(predictions):
    return 100 * fmean(each.confidence for each in predictions)


def assert_same_answers(first, second):
    assert [each.label for each in first] == [each.label for each in second]
    assert [each.confidence for each in first] == pytest.approx([each.confidence for each in second], abs=1e-4)


@pytest.mark.parametrize("method", CLOSED_FORM)
def test_a_closed_form_head_is_calibrated_however_it_was_taught(method, fresh):
    answers = []
    for size in (1, 2, 6):
        scores = teach(f"by {size}", method, *in_groups(size, 60))
        answers.append(cllight.predict(f"by {size}", fresh))
        assert 55 < accuracy(answers[-1]) < 90
        assert confidence(answers[-1]) == pytest.approx(accuracy(answers[-1]), abs=5)
        assert fmean(score.after for score in scores) == pytest.approx(accuracy(answers[-1]), abs=5)
        assert_same_answers(answers[0], answers[-1])
    within = cllight.predict("by 2", fresh / "cat", fresh / "dog", task="cat-dog")
    assert confidence(within) == pytest.approx(accuracy(within), abs=5)


@pytest.mark.parametrize(("method", "size"), [("finetune", 2), ("er", 1), ("er", 6)])
def test_a_trained_learner_is_calibrated_even_when_it_has_forgotten(method, size, fresh):
    teach("run", method, *in_groups(size, 300), options=["--model.lr=0.03", "--model.epochs=2"])
    answers = cllight.predict("run", fresh)
    assert confidence(answers) == pytest.approx(accuracy(answers), abs=5)


@pytest.mark.parametrize(("method", "held_out"), [("ridge", 50), ("ridge", 6), ("ridge", 0), ("class_means", 50)])
def test_four_images_a_class_in_each_call_equal_one_call(method, held_out, fresh):
    parts = [write_overlapping(f"part {start}", NAMES, range(start, start + 4)) for start in (0, 4, 8)]
    options = [f"--data.held_out={held_out}"]
    teach("in parts", method, *parts, options=options)
    teach("at once", method, write_overlapping("whole", NAMES, range(12)), options=options)
    heads = [[tensors(run)[f"net.head.{name}"] for name in ("weight", "bias")] for run in ("in parts", "at once")]
    torch.testing.assert_close(*heads)
    if held_out:
        assert_same_answers(*(cllight.predict(run, fresh / "ant") for run in ("in parts", "at once")))


@pytest.mark.parametrize(("method", "seed"), [("ridge", 0), ("class_means", 1), ("ranpac", 2)])
def test_any_division_of_the_images_gives_the_same_learner(method, seed, fresh):
    chance = random.Random(seed)
    for name in NAMES:
        for number in range(chance.randint(2, 20)):
            for folder in ("whole", f"part {chance.randrange(4)}"):
                write_overlapping(folder, [name], [number])
    teach("in parts", method, *sorted(Path().glob("part *")))
    teach("at once", method, "whole")
    assert_same_answers(*(cllight.predict(run, fresh / "bee") for run in ("in parts", "at once")))


def test_one_class_gives_no_confidence(fresh, capsys, caplog):
    teach("run", "ridge", write_overlapping("first", ["ant"], range(20)))
    caplog.clear()
    main(["predict", "run", str(fresh / "bee/1000.bmp")])
    assert list(csv.reader(io.StringIO(capsys.readouterr().out)))[1][1:] == ["ant", ""]
    assert "no confidence, because there is only one class" in caplog.text
    teach("run", "ridge", write_overlapping("second", ["bee"], range(20)))
    assert 55 < confidence(cllight.predict("run", fresh / "fox")) < 95
    assert cllight.predict("run", fresh / "bee/1000.bmp", task="second")[0].confidence is None


def test_each_tasks_head_has_its_own_confidence(fresh):
    teach("run", "ridge", *in_groups(3, 60), options=["--data.scenario=task"])
    for names in (NAMES[:3], NAMES[3:]):
        answers = cllight.predict("run", *(fresh / name for name in names), task="-".join(names))
        assert confidence(answers) == pytest.approx(accuracy(answers), abs=5)


@pytest.mark.parametrize("method", ["ridge", "class_means"])
def test_small_classes_count_in_the_score(method, fresh):
    write_overlapping("skewed", NAMES[:2], range(100))
    (score,) = teach("run", method, write_overlapping("skewed", NAMES[2:], range(3)))
    answers = cllight.predict("run", fresh)
    large = accuracy([each for each in answers if Path(each.path).parent.name in NAMES[:2]])
    assert not score.left_out and abs(score.after - accuracy(answers)) < 15 < large - score.after


@pytest.mark.parametrize(("method", "few"), [("ridge", 1), ("er", 3)])
def test_a_class_that_cannot_be_scored_is_named_and_never_scored_on_what_it_learnt(method, few, fresh, capsys):
    (score,) = teach("run", method, write_overlapping("tiny", ["ant"], range(few)))
    assert score.after is None and results("run")["matrix"] == [[None]]
    write_overlapping("mixed", ["bee", "cat"], range(20))
    main(["learn", "run", str(write_overlapping("mixed", ["dog"], range(few))), "--trainer.accelerator=cpu"])
    printed, found = capsys.readouterr(), results("run")
    assert "mixed (without dog)" in printed.out and "on all so far" not in printed.err
    assert (found["unscored_classes"], found["acc"], found["first_pass_acc"]) == (["ant", "dog"], None, None)
    assert cllight.predict("run", fresh / "bee/1000.bmp")[0].confidence is None
    more = write_overlapping("more", ["ant", "dog"], range(50, 60))
    forecast = cllight.forecast("run", more)
    assert [task.name for task in forecast.tasks] == ["mixed"] and "leave out 2 of the old classes" in forecast.basis
    teach("run", method, more)
    assert results("run")["unscored_classes"] == [] and cllight.predict("run", fresh / "bee/1000.bmp")[0].confidence


def test_a_task_that_keeps_nothing_is_not_scored_on_what_it_learnt(fresh):
    options, (first, second) = ["--data.held_out=0"], in_groups(3, 15)
    (score,) = teach("closed", "ridge", first, options=[*options, "--model.regularisation=1e-6"])
    assert accuracy(cllight.predict("closed", first)) == 100 and score.after < 80
    assert cllight.predict("closed", fresh / "bee/1000.bmp")[0].confidence
    teach("closed", "ridge", second)
    assert cllight.predict("closed", fresh / "bee/1000.bmp")[0].confidence is None
    assert teach("trained", "finetune", first, options=options)[0].after is None


def test_the_users_test_images_are_the_score():
    write_overlapping("split/train", NAMES, range(10))
    test = write_overlapping("split/test", NAMES, range(500, 520))
    (score,) = teach("run", "ridge", "split")
    assert score.after == pytest.approx(accuracy(cllight.predict("run", test)))
