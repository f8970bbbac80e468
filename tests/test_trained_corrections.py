"""``rename``, ``forget`` and ``info`` for a learner whose state is a checkpoint."""

import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    METHODS,
    QUIET,
    ROOT,
    SMALL_BACKBONE,
    files_in,
    picture,
    results,
    tensors,
    write_classes,
)
from test_released import unpack

import cllight
from cllight.data.feature_cache import image_key
from cllight.data.images import read_picture
from cllight.data.vector_store import using_store
from cllight.errors import CllightError
from cllight.learner import corrections
from cllight.learner.description import describe
from cllight.learner.learner_fit import open_learner
from cllight.learner.store import LearnerFolder
from cllight.memory import Memory, TensorList
from cllight.methods import DERPlusPlus, Method
from cllight.methods.answers import scores

TINY = ["--model.network=support.Tiny", "--data.image_size=8", "--model.lr=0.01", "--model.epochs=1"]
RIDGE = ["-c", "configs/methods/ridge.yaml", *SMALL_BACKBONE]
ER = ["-c", "configs/methods/er.yaml", *TINY]
RUN = LearnerFolder(Path("run"))


def teach(folder, classes, *options, count=6, start=0, run="run"):
    return cllight.learn(run, write_classes(folder, classes, count, start), *options, *QUIET)


def forget(*paths, classes=(), tasks=()):
    return " ".join(corrections.forget(RUN, [*map(str, paths)], classes, tasks))


def rename(old, new, merge=False):
    return " ".join(corrections.rename(RUN, old, new, merge))


def logits(run="run", task=None):
    """On fixed noise, by class."""
    fit = open_learner(run)
    shape, random = fit.datamodule.example.shape[1:], torch.Generator().manual_seed(0)
    x = (
        torch.rand(5, *shape, generator=random)
        if fit.frozen
        else torch.randint(256, (5, *shape), generator=random).byte()
    )
    index = fit.task_index(task)
    outputs = range(len(fit.datamodule.classes)) if index is None else fit.datamodule.tasks[index].outputs
    return dict(
        zip((fit.datamodule.classes[output] for output in outputs), scores(fit.restored, x, index).T, strict=True)
    )


def traces(content):
    return [str(path) for path, held in files_in("run").items() if content in held or content in bytes(path)]


def cached(cache):
    (path,) = cache.glob("cllight/features/*/features.sqlite")
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT COUNT(*) FROM features").fetchone()[0]


# Left out are the methods that keep nothing for a class, or nothing that another method here does not.
ALIKE = {"joint", "finetune", "er", "si", "wa", "owm", "adam_nscl", "ridge", "class_means", "ranpac", "lwf_probes"}
SHARED_HEAD = [name for name in METHODS if name not in ALIKE and ("gp" not in name or name in ("cgp", "fs_dgpm"))]
CASES = [
    *((method, "class") for method in SHARED_HEAD),
    *((method, "task") for method in ("agem", "lwf", "ogd", "spectral", "trgp")),
]


@pytest.mark.parametrize(("method", "scenario"), CASES)
def test_every_method_forgets_a_task_and_a_class_and_learns_on(method, scenario):
    small = {"ranpac": ["--model.width=32"], "gdumb": ["--model.passes=2"]}.get(method, [])
    teach("gone", ["zelda"], "-c", f"configs/methods/{method}.yaml", *TINY, *small, f"--data.scenario={scenario}")
    teach("farm", ["cow", "yorick", "hen"])
    task = "farm" if scenario == "task" else None
    before = logits(task=task)
    told = forget(classes=["yorick"], tasks=["gone"])
    assert "no longer knows zelda, yorick" in told and not traces(b"zelda") + traces(b"yorick") + traces(b"gone")
    for label, index in [("zelda", 0), ("yorick", 3)]:
        assert not traces(
            read_picture(f"{'gone' if label == 'zelda' else 'farm'}/{label}/{index}.png", 8).square.tobytes()
        )
    if "the weights" in told:
        torch.testing.assert_close(logits(task=task), {name: before[name] for name in ("cow", "hen")})
    assert [score.name for score in teach("zoo", ["hen", "yak"], start=50)] == ["farm", "zoo"]
    assert [*map(len, results("run")["matrix"])] == [1, 2] and results("run")["acc"] is not None


@pytest.mark.parametrize("seed", range(2))
def test_sums_that_kept_every_photo_are_corrected_exactly(seed):
    chance, method = random.Random(seed), ["-c", f"configs/methods/{['ridge', 'class_means'][seed % 2]}.yaml"]
    names, options = ["ant", "bee", "cat", "dog", "elk"], [*method, *TINY[:2], "--trainer.precision=64-true"]
    for task in range(3):
        teach(
            f"all/{task}", {name: chance.randint(3, 5) for name in chance.sample(names, 3)}, *options, start=10 * task
        )
    old, new = chance.sample(sorted({path.name for path in Path("all").glob("*/*")}), 2)
    rename(old, new, merge=True)
    task = str(chance.randrange(3))
    assert "exactly" in forget(tasks=[task])
    shutil.rmtree(f"all/{task}")
    photos = chance.sample(sorted(Path("all").glob("*/*/*.png")), 4)
    assert "forgot 4 photos" in forget(*photos)
    for path in set(Path("all").glob("*/*/*.png")) - set(photos):
        target = Path("right", new if path.parent.name == old else path.parent.name)
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target / f"{path.parent.name}-{path.name}")
    cllight.learn("once", "right", *options, *QUIET)
    torch.testing.assert_close(logits(), logits("once"), rtol=1e-7, atol=1e-7)
    assert open_learner("run").confidence_scale(None) == pytest.approx(open_learner("once").confidence_scale(None))


def test_nothing_of_a_forgotten_class_is_left(tmp_path):
    teach("earlier", ["zelda"], *RIDGE)
    cllight.undo("run")
    write_classes("zelda and cat/train", ["zelda", "cat"], 6)
    write_classes("zelda and cat/val", ["zelda"], 2, 20)
    write_classes("zelda and cat/test", ["zelda"], 2, 30)
    Path("zelda and cat/train/zelda/notes.txt").touch()
    cllight.learn("run", "zelda and cat", *RIDGE, *QUIET, "--trainer.logger=true")
    rename("zelda", "yorick")
    teach("farm", ["cow", "yorick"], start=40)
    Path("run/.learning").mkdir()
    shutil.copy("run/last.ckpt", "run/.learning")
    picture("cat", 0).save("run/mine.png")
    state = RUN.load()["FolderStream"]
    features, key = (
        state["sample"]["inputs"][state["sample"]["labels"] == 1][0],
        state["keys"][state["key_labels"] == 1][0],
    )
    signs = [b"zelda", b"yorick", features.numpy().tobytes(), key.numpy().tobytes()]
    assert all(map(traces, signs)) and cached(tmp_path / "cache") == 28
    assert "the task zelda and cat is now called task 1" in forget(classes=["yorick"])
    assert not any(map(traces, signs)) and cached(tmp_path / "cache") == 12
    assert {path.name for path in Path("run").iterdir() if not path.name.startswith(("backbone", ".lock"))} == {
        *("last.ckpt", "config.yaml", "results.json", "mine.png")
    }
    with pytest.raises(CllightError, match="forget, which cannot be undone"):
        cllight.undo("run")
    assert [score.after for score in teach("back", ["zelda"])] == [100, 100, 100]


def test_the_last_task_is_forgotten_exactly_even_where_it_shares_a_class():
    teach("pets", ["cat", "dog"], *ER)
    before = tensors("run")
    teach("farm", ["cow", "dog"], start=20)
    assert "exactly as it was" in forget("farm")
    torch.testing.assert_close(tensors("run"), before, rtol=0, atol=0)
    assert not traces(b"cow") + traces(b"farm") and not Path("run/undo").exists()


def test_a_forgotten_last_task_leaves_the_scores_of_the_rest():
    teach("pets", ["cat", "dog"], *RIDGE, "--data.scenario=task")
    teach("farm", ["cow", "dog"], start=20)
    rename("cat", "lynx")
    forget(tasks=["farm"])
    assert results("run")["matrix"] == [[100]] and results("run")["classes"] == ["lynx", "dog"]
    assert [task.name for task in cllight.test("run").tasks] == ["pets"]
    assert {each.label for each in cllight.predict("run", "pets", task="pets")} == {"lynx", "dog"}
    assert Method.load_from_checkpoint("run/last.ckpt").results()["acc"] == 100
    with pytest.raises(CllightError, match=r"no task farm; the tasks are pets$"):
        cllight.predict("run", "pets", task="farm")
    assert [task.name for task in cllight.forecast("run", "farm", *QUIET).tasks] == ["pets"]


def test_renames_change_only_names_and_are_undone_in_turn():
    teach("pets", {"cat": 6, "dog": 1}, *ER)
    first, before = Path("run/last.ckpt").read_bytes(), logits()
    assert "differ only in case" in rename("dog", "Cat")
    torch.testing.assert_close(logits(), {"cat": before["cat"], "Cat": before["dog"]}, rtol=0, atol=0)
    assert results("run")["unscored_classes"] == ["Cat"] and teach("pets2", ["Cat"], start=9)[0].left_out == ["Cat"]
    rename("Cat", "wolf")
    assert [cllight.undo("run") for _ in range(3)] == ["rename (Cat to wolf)", "pets2", "rename (dog to Cat)"]
    assert Path("run/last.ckpt").read_bytes() == first and results("run")["classes"] == ["cat", "dog"]


def test_trained_heads_of_different_tasks_merge_by_name():
    teach("pets", ["cat", "dog"], *ER, "--data.scenario=task")
    teach("farm", ["cow", "hound"])
    before = tensors("run")
    rename("hound", "dog", merge=True)
    torch.testing.assert_close(tensors("run"), before, rtol=0, atol=0)
    assert [(each.name, each.images, each.test_images) for each in describe(RUN).classes][1] == ("dog", 10, 2)


def test_what_cannot_be_done_is_refused_and_changes_nothing():
    teach("pets", ["cat", "dog"], *ER)
    teach("more", ["dog"], start=20)
    teach("farm", ["cow"])
    before = files_in("run")
    for attempt, reason in [
        (lambda: rename("cta", "x"), "did you mean cat?"),
        (lambda: rename("cat", "dog"), "--merge"),
        (lambda: rename("cat", "dog", merge=True), "trained to tell cat from dog"),
        (lambda: forget(tasks=["more"]), "cannot unlearn some photos of dog"),
        (lambda: forget(*sorted(Path("pets/cat").iterdir())[:2]), "cannot unlearn some photos of cat"),
        (lambda: forget(classes=["cat", "dog", "cow"]), "no class would be left"),
        (lambda: forget(classes=["cat"], tasks=["fram"]), "did you mean farm?"),
        (lambda: forget("nowhere"), "no file or folder nowhere"),
        (lambda: forget(write_classes("others", ["yak"], 1)), "seen no photo at others"),
        (lambda: cllight.learn("run", "pets", relabel=True), "cllight undo, or .* forget --class.*The default learner"),
    ]:
        with pytest.raises(CllightError, match=reason):
            attempt()
    assert files_in("run") == before


def test_a_held_out_photo_can_go_from_any_learner():
    write_classes("pets/test", ["cat"], 3, 20)
    write_classes("pets/train", ["cat", "dog"], 6)
    cllight.learn("run", "pets", *ER, *QUIET)
    before = tensors("run")
    assert "it was only scored on" in forget("pets/test/cat/20.png")
    torch.testing.assert_close(tensors("run"), before, rtol=0, atol=0)
    assert not traces(read_picture("pets/test/cat/20.png", 8).square.tobytes())
    assert cllight.test("run").classes[0].images == 2


def test_sums_say_what_stays_of_photos_that_were_not_kept():
    teach("pets", ["cat", "dog", "hen", "rat"], *RIDGE, "--data.held_out=4")
    with pytest.raises(CllightError, match="did not keep every photo"):
        forget("pets/cat/0.png")
    assert "how 2 of them varied" in forget(classes=["hen"])
    assert "approximately" in rename("rat", "cat", merge=True)
    assert all(
        each.label == ("dog" if "dog" in each.path else "cat")
        for each in cllight.predict("run", "pets/rat", "pets/dog")
    )


@pytest.mark.parametrize(("version", "name"), [(2, "frozen"), (2, "trained"), (3, "frozen")])
def test_a_released_learner_is_corrected(version, name, tmp_path):
    unpack(ROOT / f"tests/released/format-{version}.tar.xz")
    shutil.move(name, "run")
    side = RUN.load()["FolderStream"]["side"]
    keys = [image_key(read_picture(str(path), side).square) for path in Path("first").glob("*/*.png")]
    store = tmp_path / "cache/cllight/features/earlier/features.sqlite"
    using_store(store, lambda rows: rows.add(dict.fromkeys(keys, b"features")))
    found = describe(RUN)
    assert [(task.name, task.classes) for task in found.tasks] == [("first", ["ant", "bee"]), ("second", ["cat"])]
    assert [each.images + each.test_images for each in found.classes] == [8, 8, 8]
    assert [(event.time, event.can_undo) for event in found.history] == [(None, True)] * 2
    rename("ant", "zelda")
    told = forget(classes=["zelda"])
    if name == "frozen":
        assert (cached(tmp_path / "cache"), "cannot be found" in told) == ((8, False) if version == 2 else (16, True))
    assert {each.label for each in cllight.predict("run", "first", "second")} <= {"bee", "cat"} and not traces(b"zelda")
    assert len(teach("third", ["dog"])) == 3


@pytest.mark.parametrize("change", [lambda: rename("zelda", "yorick"), lambda: forget(classes=["zelda"])])
def test_a_kill_at_any_point_leaves_the_old_learner_or_the_new(change, monkeypatch):
    teach("pets", ["cat", "zelda"], *ER)
    teach("farm", ["cow"])
    copies = []

    def copying_first(change_file):
        def changed(*arguments, **keywords):
            if (files := files_in("run")) not in copies:
                copies.append(files)
            return change_file(*arguments, **keywords)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        forgets = "forgot" in change()
    old, new = copies[0][Path("last.ckpt")], Path("run/last.ckpt").read_bytes()
    assert len(copies) > 4
    for files in copies:
        assert files[Path("last.ckpt")] in (old, new)
        if files[Path("last.ckpt")] == new and forgets:
            assert not any(b"zelda" in content for content in files.values())
    # The last moment of the old learner, and the first of the new.
    turn = next(place for place, files in enumerate(copies) if files[Path("last.ckpt")] == new)
    for files in copies[turn - 1 : turn + 1]:
        shutil.rmtree("run")
        for path, content in files.items():
            Path("run", path).parent.mkdir(parents=True, exist_ok=True)
            Path("run", path).write_bytes(content)
        if files[Path("last.ckpt")] == old:
            change()
        else:
            with pytest.raises(CllightError, match="no class zelda"):
                change()
        assert results("run")["classes"] == (["cat", "cow"] if forgets else ["cat", "yorick", "cow"])


class Means(Memory):
    def reindex_classes(self, classes):
        self.rows = classes.reduced(self.rows, "sum")


class KnowsHow(DERPlusPlus):
    def build(self):
        self.means = Means(rows=torch.arange(len(self.stream.classes)))
        self.offsets = torch.nn.Parameter(torch.arange(len(self.stream.classes)).float())

    def test_logits(self, batch):
        return self.logits(batch) + self.means.rows + self.offsets


class KeepsAList(Method):
    def build(self):
        self.rows = TensorList()

    def on_task_end(self):
        self.rows.append(self.task.train.labels.unique())


class KeepsNames(Method):
    def on_task_end(self):
        self.bonus = {"cat": 5.0}

    def test_logits(self, batch):
        return self.logits(batch) + torch.tensor([self.bonus.get(name, 0) for name in self.stream.classes])


def test_a_users_method_is_corrected_only_where_it_says_how():
    teach("pets", ["cat", "dog", "hen"], f"--model={__name__}.KnowsHow", *TINY)
    before = logits()
    forget(classes=["cat"])
    torch.testing.assert_close(logits(), {name: before[name] for name in ("dog", "hen")})
    for kind, cause in (("KeepsAList", "self.rows"), ("KeepsNames", "the attributes")):
        shutil.rmtree("run")
        teach("pets", [], f"--model={__name__}.{kind}", *TINY)
        with pytest.raises(CllightError, match=f"does not say how to change it: {cause}"):
            forget(classes=["cat"])
    rename("dog", "wolf")
    with pytest.raises(CllightError, match="depend on the name cat"):
        rename("cat", "lynx")


def test_info_counts_scores_and_remembers():
    teach("pets", {"cat": 8, "dog": 1}, *RIDGE)
    twins = write_classes("zoo", ["cat", "yak"], 8, 20)
    (twins / "cat").rename(twins / "lynx")
    teach("zoo", [])
    forget(classes=["yak"])
    rename("dog", "wolf")
    found, card = describe(RUN), cllight.test("run")
    assert [(each.name, each.images) for each in found.classes] == [("cat", 8), ("wolf", 1), ("lynx", 8)]
    assert [each.accuracy for each in found.classes] == [each.accuracy for each in card.classes]
    assert [(task.name, task.images) for task in found.tasks] == [("pets", 9), ("zoo", 8)]
    mistakes = np.array(card.confusion) * (1 - np.eye(3, dtype=int))
    assert sum(pair.images for pair in found.confused) == mistakes.sum() > 0
    assert {found.confused[0].name, found.confused[0].mistaken_for} == {"cat", "lynx"}
    assert [(event.command, event.summary, event.can_undo) for event in found.history] == [
        *(
            ("learn", "pets", False),
            ("learn", "zoo", False),
            ("forget", "8 photos", False),
            ("rename", "dog to wolf", True),
        )
    ]
    assert (found.method, found.network) == ("Ridge", "test_resnet") and "17 photos as features" in found.keeps
