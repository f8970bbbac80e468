"""The default learner is a function of the labelled photos that it holds, however they came and whatever was mended."""

import json
import random
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import QUIET, SMALL_BACKBONE, files_in, picture, refusal, results, write_classes

import cllight
from cllight.cli import main
from cllight.data import feature_cache
from cllight.data.vector_store import VectorStore, using_store
from cllight.errors import CllightError, DamagedError
from cllight.learner.photos import folder as reports_folder
from cllight.learner.photos import grading, scoring, store


def learn(folder, *options, run="run", **keywords):
    first = [] if Path(run, "learner.sqlite").exists() else SMALL_BACKBONE
    return cllight.learn(run, folder, *first, *QUIET, *options, **keywords)


def scene(label, index):
    """Smooth enough to survive JPEG, and noisy enough for the classes to overlap."""
    noise = np.random.default_rng([ord(label[0]), index]).normal(0, 60, (4, 4, 3))
    coarse = 0.4 * np.array(picture(label, index, (4, 4))) + 70 + noise
    return Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize((128, 96), Image.Resampling.BICUBIC)


def write(folder, photos):
    """Each photo is (what it shows, its number, whether it is a smaller copy, its label, its split)."""
    for shown, index, is_copy, label, split in photos:
        path = Path(folder, split, label, f"{shown} {index}.{'jpg' if is_copy else 'png'}")
        path.parent.mkdir(parents=True, exist_ok=True)
        scene(shown, index).resize((112, 84) if is_copy else (128, 96)).save(path, quality=90)
    return folder


def answers(run="run"):
    if not Path("unseen").exists():
        write("unseen", [(name, 900 + index, False, name, "") for name in ("cat", "dog", "hen") for index in range(6)])
    found = cllight.predict(run, "unseen")
    return [answer.label for answer in found], [answer.confidence for answer in found]


def assert_same_answers(found, expected):
    assert found[0] == expected[0]
    assert found[1] == pytest.approx(expected[1], abs=1e-4)


def summary(run="run"):
    return sorted((known.name, known.images, known.test_images, known.accuracy) for known in cllight.info(run).classes)


def everything_in(folder):
    return b"".join(bytes(path) + content for path, content in files_in(folder).items())


def rows_of(run, table="features"):
    with sqlite3.connect(Path(run, "learner.sqlite")) as database:
        return dict(database.execute(f"SELECT key, content FROM {table}"))


class History:
    """Teaches ``truth`` in random parts, with random mistakes that are mended at random later times."""

    def __init__(self, seed):
        self.random, self.calls, self.pending = random.Random(seed), 0, []
        self.truth = [
            (name, index, False, name, "train" if index < 3 else self.random.choice(["train"] * 3 + splits))
            for name, splits in (("cat", []), ("dog", ["val"]), ("hen", ["val", "test"]))
            for index in range(self.random.randint(8, 14))
        ]
        self.truth += [(*photo[:2], True, *photo[3:]) for photo in self.random.sample(self.truth, 3)]

    def teach(self, photos, **keywords):
        self.calls += 1
        folder = write(f"call {self.calls}", photos)
        learn(folder, **keywords)
        shutil.rmtree(folder)
        return folder

    def play(self):
        waiting = self.random.sample(self.truth, len(self.truth))
        for part in (waiting[start::3] for start in range(3)):
            # A folder's test photos need a training photo of their class beside them or before them.
            self.teach({*part, *(photo for photo in self.truth if photo[1:3] == (0, False))})
            mistakes = [self.misspelling, self.split_class, self.wrong_labels, self.stranger, self.strays, self.regret]
            for mistake in self.random.sample(mistakes, 2):
                mistake()
            if self.random.random() < 0.5:
                self.mend()
        self.mend()

    def mend(self):
        self.random.shuffle(self.pending)
        while self.pending:
            self.pending.pop()()

    def fresh(self, shown, count):
        return [(shown, 100 * self.calls + 1000 + index, False, shown, "train") for index in range(count)]

    def mislabelled(self, photos, label):
        self.teach([(*photo[:3], label, "train") for photo in photos])
        self.truth += photos

    def misspelling(self):
        name = f"fox {self.calls}"
        self.mislabelled(self.fresh(name, 3), f"{name}x")
        self.pending.append(lambda: cllight.rename("run", f"{name}x", name))

    def split_class(self):
        name = f"kitten {self.calls}"
        self.mislabelled(self.fresh("cat", 3), name)
        self.pending.append(lambda: cllight.rename("run", name, "cat", merge=True))

    def wrong_labels(self):
        photos = self.fresh("dog", 2)
        self.mislabelled([*photos, (*photos[0][:2], True, *photos[0][3:])], "hen")
        self.pending.append(lambda: self.teach(photos, relabel=True))

    def stranger(self):
        name = f"stranger {self.calls}"
        self.teach(self.fresh(name, 4))
        self.pending.append(lambda: cllight.forget("run", classes=name))

    def strays(self):
        folder, by_path = self.teach(self.fresh("hen", 3)), self.random.random() < 0.5
        self.pending.append(lambda: cllight.forget("run", folder) if by_path else cllight.forget("run", tasks=folder))

    def regret(self):
        self.teach([*self.fresh("cat", 3), ("dog", 0, False, "cat", "train")], relabel=True)
        cllight.rename("run", "cat", "hen", merge=True)
        cllight.undo("run")
        cllight.undo("run")


@pytest.mark.parametrize("seed", range(4))
def test_any_history_ends_as_one_right_call(seed, monkeypatch):
    for module in (scoring, grading) if seed % 2 == 0 else ():
        monkeypatch.setattr(module, "SAMPLE", 24)  # as in a learner that is too large to be scored in full
    monkeypatch.setattr(reports_folder, "draw_matrix", lambda *_: None)  # much of the time would go on drawing
    monkeypatch.setattr(reports_folder, "save_figure", lambda *_: None)
    history = History(seed)
    history.play()
    learn(write("all", history.truth), run="once")
    assert len({round(confidence, 2) for confidence in answers("once")[1]}) > 5  # they are not all saturated
    assert_same_answers(answers(), answers("once"))
    assert summary() == summary("once")
    assert results("run")["data_fingerprint"] == results("once")["data_fingerprint"]


def test_undo_takes_back_each_change_in_turn(monkeypatch):
    monkeypatch.setattr(store, "UNDO_STEPS", 4)
    learn(write_classes("pets", ["cat", "dog"], 6))
    learn(write_classes("farm", ["cow", "hen"], 6))
    shutil.copytree("pets/dog", "mended/puppy")
    changes = {
        "rename (cow to ox)": lambda: cllight.rename("run", "cow", "ox"),
        "learn (6 photos relabelled)": lambda: learn("mended", relabel=True),
        "zoo": lambda: learn(write_classes("zoo", ["emu", "cat"], 4, 50), "--data.held_out=0"),
        "rename (emu merged into hen)": lambda: cllight.rename("run", "emu", "hen", merge=True),
    }
    states = []
    for change in changes.values():
        states.append((answers(), summary(), results("run"), Path("run/config.yaml").read_text(), rows_of("run")))
        change()
    assert [event.can_undo for event in cllight.info("run").history] == [False] * 2 + [True] * 4
    for name in reversed(changes):
        assert cllight.undo("run") == name
        expected, *rest = states.pop()
        assert_same_answers(answers(), expected)
        assert [summary(), results("run"), Path("run/config.yaml").read_text(), rows_of("run")] == rest
    assert "used up" in refusal(["undo", "run"])


def test_undoing_the_only_task_sets_the_learner_aside():
    learn(write_classes("pets", ["cat", "dog"], 4))
    expected = answers()
    assert cllight.undo("run") == "pets" and "holds no learner" in refusal(["info", "run"])
    assert "lies in run/undo/removed-learner" in refusal(["forget", "run", "pets"])
    assert answers("run/undo/removed-learner") == expected
    learn(write_classes("farm", ["cow", "hen"], 4))
    cllight.forget("run", classes="cow")
    assert not Path("run/undo").exists()


@pytest.mark.parametrize("how", ["class", "task", "old paths", "moved files"])
def test_nothing_is_left_of_what_is_forgotten(how, tmp_path):
    learn(write_classes("pets", ["cat", "dog"], 6))
    clean = rows_of("run")
    shutil.copytree("run", "never")
    Path(write_classes("wedding", ["Alicia Smyth"], 5), "Alicia Smyth/invitation.txt").touch()
    learn("wedding")
    cllight.rename("run", "Alicia Smyth", "Alice Smith")
    for run in ("run", "never"):
        learn(write_classes("farm", ["cow", "hen"], 6), run=run)
    private = [row for key, row in rows_of("run").items() if key not in rows_of("never")]
    assert len(private) == 5 and all(row[:64] in everything_in(tmp_path / "cache") for row in private)
    shutil.move("wedding", "moved")
    what = {"class": ["--class", "Alice Smith"], "task": ["--task=wedding"], "old paths": ["wedding"]}
    main(["forget", "run", *what.get(how, ["moved"])])
    left = everything_in("run") + everything_in(tmp_path / "cache")
    traces = [b"Alicia", b"Alice", b"wedding", b"invitation", *(row[:64] for row in private)]
    traces += [row[-64:] for row in private]
    assert not [trace for trace in traces if trace in left]
    assert clean.items() <= rows_of("run").items()
    assert_same_answers(answers(), answers("never"))
    assert "cannot be undone" in refusal(["undo", "run"])
    assert [task.name for task in cllight.info("run").tasks] == ["pets", "farm"]


def test_forgetting_by_path_takes_a_photo_with_its_copies_and_no_other():
    photos = [(name, index, False, name, "") for name in ("cat", "dog") for index in range(5)]
    learn(write("inbox", [*photos, ("cat", 0, True, "cat", "")]))
    scene("cat", 50).save("inbox/cat/cat 1.png")  # a camera reuses its names
    learn("inbox")
    assert cllight.forget("run", "inbox/cat/cat 0.png") == ["forgot 2 photos: cat (2)"]
    done, note = cllight.forget("run", "inbox/cat/cat 1.png")
    assert done == "forgot 1 photo: cat (1)" and "another photo was once learnt from" in note
    assert cllight.forget("run", write("sent", [("dog", 2, True, "", "")])) == ["forgot 1 photo: dog (1)"]
    assert [row[:2] for row in summary()] == [("cat", 4), ("dog", 4)]
    assert "holds no learner" in cllight.forget("run", classes=["cat", "dog"])[-1] and not files_in("run")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["rename", "run", "Catt", "lynx"], "no class Catt; did you mean cat?"),
        (["rename", "run", "cat", "dog"], "--merge"),
        (["rename", "run", "cat", "dgo", "--merge"], "no class dgo"),
        (["rename", "run", "cat", " "], "needs a name"),
        (["rename", "nowhere", "cat", "dog"], "holds no learner"),
        (["forget", "run"], "say what to forget"),
        (["forget", "run", ""], "a path is empty"),
        (["forget", "run", "pets/cat", "pets/ca"], "no photo that is or was at pets/ca;"),
        (["forget", "run", "--class", "cat", "--task", "zoo"], "no task zoo"),
        (["learn", "run", "swapped"], "learnt before as cat (name its class so, or --relabel"),
        (["learn", "nowhere", "pets", "--relabel"], "nothing to relabel"),
        (["fit", "--trainer.default_root_dir=run", "--restart"], "holds a learner"),
    ],
)
def test_a_refusal_changes_nothing(words, cause):
    learn(write_classes("pets", ["cat", "dog"], 3))
    shutil.copytree("pets/cat", "swapped/dog")
    before = files_in("run")
    assert cause in refusal(words)
    assert files_in("run") == before and not Path("nowhere").exists()


def test_forgetting_a_folder_takes_all_that_ever_came_from_it():
    learn(write_classes("pets", ["cat", "dog"], 3))
    for start in (10, 20):
        picture("cat", start).save(write_classes("inbox", ["cat"], 0) / "cat/IMG_1.png")
        learn("inbox")
    assert cllight.forget("run", "inbox") == ["forgot 2 photos: cat (2)"] and b"inbox" not in everything_in("run")


def test_a_moved_folder_is_known_at_its_new_place():
    learn(write_classes("pets", ["cat", "dog", "hen"], 3))
    shutil.move("pets", "moved")
    assert [score.name for score in learn("moved")] == ["pets"]
    shutil.rmtree("moved")
    assert cllight.forget("run", "moved/hen")[0] == "forgot 3 photos: hen (3)"


def test_a_later_copy_joins_its_original_and_one_under_another_label_is_pointed_out(caplog):
    learn(write("first", [(name, index, False, name, "") for name in ("cat", "dog") for index in range(3)]))
    learn(write("second", [(name, index, False, name, "") for name in ("cat", "dog") for index in range(3, 6)]))
    assert [score.name for score in learn(write("sent", [("cat", 0, True, "cat", "")]))] == ["first", "second"]
    learn(write("wrong", [("cat", 1, True, "dog", "")]))
    assert "cat 1.png under another label than cat" in caplog.text
    done, note = cllight.forget("run", tasks="first")
    assert done.startswith("forgot 7 photos") and "wrong/dog/cat 1.jpg seems to be a copy" in note


def test_the_cached_features_of_an_undone_task_can_be_forgotten(tmp_path):
    learn(write_classes("pets", ["cat", "dog"], 3))
    learn(write_classes("people", ["Bob"], 3))
    rows = rows_of("run")
    cllight.undo("run")
    assert "feature cache are gone" in refusal(["forget", "run", "people"])
    left = everything_in("run") + everything_in(tmp_path / "cache")
    assert [row[:64] in left for row in rows.values()] == [key in rows_of("run") for key in rows]


def test_forget_clears_the_cache_of_photos_that_were_only_forecast_tested_or_undone(tmp_path, monkeypatch):
    def cached():
        (path,) = tmp_path.glob("cache/cllight/features/*/features.sqlite")
        return len(using_store(path, VectorStore.keys))

    learn(write_classes("pets", ["cat", "dog", "Bob"], 3))
    cllight.forecast("run", write_classes("planned", ["Bob"], 2, 10), *QUIET)
    card = cllight.test("run", write_classes("exam", ["Bob"], 2, 20))
    with monkeypatch.context() as patch:
        patch.setattr(feature_cache, "extract", None)
        assert cllight.test("run", "exam") == card
    learn(write_classes("regretted", ["Bob"], 2, 30))
    cllight.undo("run")
    assert cached() == 15
    cllight.forget("run", classes="Bob")
    assert cached() == 6 == len(using_store(tmp_path / "cache/cllight/features/photos.sqlite", VectorStore.keys))


def test_info_finds_a_wrong_label_and_relabelling_mends_it(capsys):
    write_classes("pets", ["cat", "dog", "hen"], 10)
    wrong = Path("pets/dog/really a cat.png")
    picture("cat", 77).save(wrong)
    learn("pets")
    main(["info", "run", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert [(known["name"], known["images"]) for known in found["classes"]] == [("cat", 10), ("dog", 11), ("hen", 10)]
    assert found["classes"][1]["accuracy"] == pytest.approx(100 * 10 / 11)
    assert [found["suspects"][0][key] for key in ("path", "label", "suggested")] == [
        str(wrong.absolute()),
        "dog",
        "cat",
    ]
    assert [found["confused"][0][key] for key in ("name", "mistaken_for", "images")] == ["dog", "cat", 1]
    main(["info", "run"])
    assert "really a cat.png: labelled dog, looks like cat" in capsys.readouterr().out
    wrong.rename("pets/cat/really a cat.png")
    (score,) = learn("pets", relabel=True)
    assert score.before < score.after == 100 and not cllight.info("run").suspects


def test_every_photo_outside_the_test_split_is_taught():
    splits = {"train": range(4), "val": range(4, 7), "test": range(7, 9)}
    photos = [
        (name, index, False, name, split) for name in ("cat", "dog") for split in splits for index in splits[split]
    ]
    learn(write("first", [photo for photo in photos if photo[3:] != ("dog", "test")]))
    assert [row[:3] for row in summary()] == [("cat", 7, 2), ("dog", 4, 3)]
    learn(write("second", [*photos, ("cat", 20, False, "cat", "train")]))
    assert [row[:3] for row in summary()] == [("cat", 8, 2), ("dog", 7, 2)]
    learn(write("third", [("cat", 7, False, "cat", "train")]))
    assert summary()[0][:3] == ("cat", 9, 1)
    card = cllight.test("run", write("exam", [("cat", 0, True, "cat", ""), ("cat", 8, False, "cat", "")]))
    assert card.already_learnt == 1 and card.classes[0].images == 1


def test_photos_taught_with_no_held_out_set_are_only_summed():
    write_classes("pets", ["cat", "dog"], 6)
    for run, options in (("kept", []), ("run", ["--data.held_out=0"])):
        learn("pets", "--model.regularisation=1", run=run)
        learn(write_classes("private", ["Ann", "Bob", "Cy"], 6), *options, run=run)
    secret = [row for key, row in rows_of("kept").items() if key not in rows_of("run")]
    assert len(secret) == 18 and not any(trace in everything_in("run") for trace in (b"Ann/0.png", *secret))
    assert all(answer.label in answer.path for answer in cllight.predict("run", "private", "pets"))
    assert "whole class" in refusal(["forget", "run", "private/Ann/0.png"])
    shutil.copytree("private/Ann", "swapped/Bob")
    assert "cannot be relabelled" in refusal(["learn", "run", "swapped", "--relabel"])
    cllight.rename("run", "Bob", "Rob")
    assert "remains in one sum" in " ".join(cllight.forget("run", classes="Ann"))
    assert b'"Ann"' not in everything_in("run")
    assert {answer.label for answer in cllight.predict("run", "private/Bob", "private/Cy")} == {"Rob", "Cy"}
    cllight.forget("run", tasks="private")
    learn("pets", "--model.regularisation=1", run="alone")
    assert_same_answers(answers(), answers("alone"))


def test_summed_photos_leave_a_class_that_also_has_kept_ones():
    learn(write_classes("pets", ["cat", "dog"], 6))
    expected = answers()
    learn(write_classes("private", ["cat"], 6, 50), "--data.held_out=0")
    cllight.forget("run", tasks="private")
    assert_same_answers(answers(), expected)


def test_a_forecast_is_what_learn_gives():
    learn(write("old", [(name, index, False, name, "") for name in ("cat", "dog") for index in range(10)]))
    write("new", [("cat", index, False, "lynx", "") for index in range(20, 32)])
    before = files_in("run")
    found = cllight.forecast("run", "new", *QUIET)
    assert files_in("run") == before
    old, new = learn("new")
    assert found.exact and (found.tasks[0].accuracy_now, found.tasks[0].accuracy_after) == (old.before, old.after)
    assert old.after < old.before and new.before == 0
    assert (found.classes_at_risk[0].name, found.classes_at_risk[0].mistaken_for) == ("cat", "lynx")


def test_a_damaged_or_newer_store_is_named():
    learn(write_classes("pets", ["cat", "dog"], 3))
    file = Path("run/learner.sqlite")
    whole = file.read_bytes()
    place = whole.index(next(iter(rows_of("run").values()))[:32])
    for content in (whole[: len(whole) // 2], b"", whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
        file.write_bytes(content)
        with pytest.raises(DamagedError, match="restore it from a copy"):
            cllight.info("run")
    file.write_bytes(whole[:60] + (99).to_bytes(4) + whole[64:])
    with pytest.raises(CllightError, match="newer cllight"):
        cllight.info("run")
