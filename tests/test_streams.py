"""How a stream divides its data: sizes, named classes, orders, blurring, domains and a user's own."""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from support import (
    BENCHMARKS,
    QUIET,
    ROOT,
    arguments,
    assert_same_run,
    blobs,
    fit,
    picture,
    refusal,
    results,
    write_classes,
)
from test_docs import blocks, commands

import cllight
from cllight.cli import main
from cllight.data import TaskRows, TaskStream
from cllight.data.blurry import blurry_tasks
from cllight.data.sources import load_dataset
from cllight.data.splits import sized_groups
from cllight.errors import CllightError
from cllight.methods import Method
from cllight.runs.fit import Fit


def stream(root, name="blobs", kind=TaskStream, **options):
    made = kind(name, str(root), **options)
    made.setup()
    return made


def names_by_task(made):
    return [[made.classes[output] for output in task.outputs] for task in made.tasks]


def test_pycils_order_and_sizes():
    groups = sized_groups(100, [50, 10, 10, 10, 10, 10], 1993)
    assert groups[0][:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]
    assert [*map(len, groups)] == [50, 10, 10, 10, 10, 10]


@pytest.mark.parametrize("seed", range(6))
def test_any_sizes_keep_each_image_under_its_own_name(data, seed):
    random, arrays = np.random.default_rng(seed), blobs()
    sizes = np.diff([0, *sorted(random.choice(range(1, 6), seed, replace=False)), 6]).tolist()
    made = stream(data, task_sizes=sizes, order_seed=seed)
    assert [len(task.outputs) for task in made.tasks] == sizes and made.stop == len(sizes)
    assert made.class_order == np.random.RandomState(seed).permutation(6).tolist()
    assert sorted(row for task in made.tasks for row in task.train.rows.tolist()) == list(range(90))
    for task in made.tasks:
        assert set(task.train.labels.tolist()) == set(task.test.labels.tolist()) == set(task.outputs)
        assert [made.class_order[y] for y in task.train.labels] == arrays["y_train"][task.train.rows].tolist()


def test_classes_by_name_and_by_label(data):
    made = Fit(arguments(data, "run", "finetune", "--data.task_classes=[[class 4,0],[2]]")).datamodule
    made.setup()
    assert names_by_task(made) == [["class 4", "class 0"], ["class 2"]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"task_sizes": [3, 2]}, "add up to 5, but the data has 6"),
        ({"task_sizes": [6, 0]}, "each task a class"),
        ({"task_sizes": []}, "each task a class"),
        ({"task_sizes": [3, 3], "scenario": "domain"}, "data.task_sizes must be null"),
        ({"task_sizes": [3, 3], "blurry_classes": 0.5}, "give only one"),
        ({"task_classes": [[0], []]}, "each task a class"),
        ({"task_classes": [[0], ["cat", 6]]}, "has cat, 6, but the classes are"),
        ({"task_classes": [[0], ["class 0"]]}, "class 0 more than once"),
        ({"task_classes": [[0], [1]], "order_seed": 0}, "must be null"),
        ({"blurry_classes": 50}, "share from 0 to 1"),
        ({"blurry_classes": 0.5, "scenario": "task"}, "needs data.scenario class"),
        ({"blurry_classes": 0.5, "tasks": 7}, "only 6 classes"),
        ({"domains": ["a", "b"]}, "needs data.scenario domain"),
        ({"domains": ["a", "a"], "scenario": "domain"}, "distinct folders"),
        ({"domains": ["a", "b"], "scenario": "domain"}, "DOMAIN/CLASS"),
        ({"order_seed": "run"}, "give the number"),
        ({"name": "gtsrb", "flip": True}, "traffic signs"),
    ],
)
def test_bad_divisions(data, options, cause):
    with pytest.raises(CllightError, match=cause):
        stream(data, **options)


def test_a_count_that_a_file_would_outweigh_is_refused():
    signs = ["-c", "configs/benchmarks/gtsrb.yaml", "--data.tasks=2", *QUIET]
    assert "a file sets data.task_sizes" in refusal(["fit", *signs])
    assert Fit([*signs, "--data.task_sizes=null"]).datamodule.stop == 2


def test_another_division_is_noticed(data):
    with pytest.raises(CllightError, match="divided into other tasks"):
        stream(data, order_seed=1).load_state_dict(stream(data, order_seed=2).state_dict())


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    for name, classes in {"cifar10": 10, "cifar100": 100, "gtsrb": 43}.items():
        np.savez(root / f"{name}.npz", **blobs(classes, 2, 1))
    return root


@pytest.mark.parametrize("name", [name for name in BENCHMARKS if name.startswith(("pycil", "mammoth", "gtsrb"))])
def test_the_benchmarks_that_no_table_runs_whole(stand_ins, name):
    files = ["-c", f"configs/benchmarks/{name}.yaml", "-c", "configs/methods/er.yaml"]
    tiny = ["--model.network.width=2", "--model.first_epochs=1", "--model.epochs=1", "--data.first_tasks=2"]
    assert len(Fit([*files, *tiny, f"--data.root={stand_ins}", *QUIET]).run().history) == 2


def test_the_order_follows_the_seed_and_is_recorded(data):
    for seed in (1, 2):
        fit(data, f"run{seed}", "finetune", "--data.order_seed=run", "--seed_everything", seed, "--model.epochs=1")
        assert results(f"run{seed}")["class_order"] == np.random.RandomState(seed).permutation(6).tolist()
    assert yaml.safe_load(Path("run2/config.yaml").read_text())["data"]["order_seed"] == 2
    assert cllight.test("run2").pooled_acc == results("run2")["pooled_acc"]


@pytest.mark.parametrize("seed", range(20))
def test_blurring_moves_only_its_share_of_the_blurry_classes(seed):
    random = np.random.default_rng(seed)
    classes, tasks = list(range(3, random.integers(9, 30))), int(random.integers(1, 6))
    labels = random.permutation(np.repeat(classes, 40))
    class_share, image_share = random.choice([0.2, 0.5, 1]), random.choice([0, 0.1, 0.6, 1])
    groups, task_of = blurry_tasks(labels, classes, tasks, class_share, image_share, seed)
    assert all(groups) and sorted(label for group in groups for label in group) == classes
    assert np.bincount(task_of).tolist() == [40 * len(group) for group in groups]
    home = {label: task for task, group in enumerate(groups) for label in group}
    moved = [label for label, task in zip(labels, task_of, strict=True) if task != home[label]]
    blurry = round(class_share * len(classes))
    assert len(set(moved)) <= blurry and len(moved) <= round(image_share * 40 * blurry)


def test_a_blurry_stream_recurs_and_tests_the_classes_seen(data):
    made = stream(data, tasks=3, blurry_classes=1, blurry_images=0.5, order_seed=3, train_per_class=10)
    assert sorted(Counter(y for task in made.tasks for y in task.train.labels.tolist()).values()) == [10] * 6
    assert sum(len(task.outputs) for task in made.tasks) > 6 and made.early_tests(0)
    for last in range(3):
        seen = {y for task in made.tasks[: last + 1] for y in task.train.labels.tolist()}
        tested = [*(task.test for task in made.tasks[: last + 1]), *made.early_tests(last)]
        assert Counter(y for part in tested for y in part.labels.tolist()) == dict.fromkeys(seen, 6)
        assert made.seen_outputs(last) == list(range(len(seen)))


def test_domains_are_read_from_folders(tmp_path):
    domains = {"photo": ["cat", "dog", "hen"], "sketch": ["dog", "hen"], "unused": ["cat"]}
    for index, (domain, classes) in enumerate(domains.items()):
        write_classes(tmp_path / "PACS" / domain, classes, 6, start=10 * index)
    made = stream(tmp_path, "pacs", scenario="domain", domains=["sketch", "photo"])
    assert [task.name for task in made.tasks] == ["sketch", "photo"] and not made.rearrangement
    for task in made.tasks:
        batch, start = task.train[:].join(task.test[:]), 10 * list(domains).index(task.name)
        found = [(made.classes[y], x.permute(1, 2, 0).numpy().tobytes()) for x, y in zip(batch.x, batch.y, strict=True)]
        own = [(name, picture(name, start + index).tobytes()) for name in domains[task.name] for index in range(6)]
        assert sorted(found) == sorted(own) and len(task.test) == len(domains[task.name])
    other = stream(tmp_path, "pacs", scenario="domain", domains=["sketch", "photo"], order_seed=0, image_size=8)
    assert [task.name for task in other.tasks] == ["photo", "sketch"] and other.image_shape == (3, 8, 8)
    picture("cow", 0).save(tmp_path / "PACS/photo/cat/0.png")
    assert stream(tmp_path, "pacs", scenario="domain", domains=["sketch", "photo"]).fingerprint != made.fingerprint
    with pytest.raises(CllightError, match=r"a folder for each of data\.domains: photo, cartoon; it has photo, sk"):
        stream(tmp_path, "pacs", scenario="domain", domains=["photo", "cartoon"])
    with pytest.raises(CllightError, match="no class in common"):
        stream(tmp_path, "pacs", scenario="domain", domains=["sketch", "unused"])


@pytest.mark.parametrize("shape", [(8, 8), (8, 6, 3)])
def test_an_archive_is_resized(tmp_path, shape):
    np.savez(tmp_path / "blobs.npz", **blobs(shape=shape))
    assert stream(tmp_path, image_size=4).image_shape == (3 if len(shape) == 3 else 1, 4, 4)


def test_gtsrb_as_it_unpacks(tmp_path):
    top, rows = tmp_path / "GTSRB", ["Filename;Width;ClassId"]
    (top / "Final_Test/Images").mkdir(parents=True)
    for label in (0, 1, 2):
        folder = top / f"Final_Training/Images/0000{label}"
        folder.mkdir(parents=True)
        (folder / f"GT-0000{label}.csv").write_text("")
        Image.new("RGB", (30, 41), (label,) * 3).save(folder / "00000_00000.ppm")
        Image.new("RGB", (50, 45), (label,) * 3).save(top / f"Final_Test/Images/0000{2 - label}.ppm")
        rows.append(f"0000{2 - label}.ppm;50;{label}")
    with pytest.raises(CllightError, match="test labels are missing"):
        load_dataset("gtsrb", str(tmp_path))
    (tmp_path / "GT-final_test.csv").write_text("\n".join(rows))
    signs = load_dataset("gtsrb", str(tmp_path))
    assert signs.x_train.shape == signs.x_test.shape == (3, 32, 32, 3)
    assert signs.x_test[:, 0, 0, 0].tolist() == signs.y_test.tolist() == signs.x_train[:, 0, 0, 0].tolist()
    (tmp_path / "GT-final_test.csv").write_text("Filename;Width\n00000.ppm;50")
    with pytest.raises(CllightError, match="Filename and ClassId"):
        load_dataset("gtsrb", str(tmp_path))


def test_signs_validates_on_whole_tracks_that_it_never_trains_on(tmp_path, monkeypatch):
    monkeypatch.setattr("cllight.data.gtsrb.SIGNS_PER_CLASS", {"train": 5, "validation": 2, "test": 1})
    top = tmp_path / "GTSRB"
    for folder in ("Final_Test/Images", "Final_Training/Images/00000", "Final_Training/Images/00001"):
        (top / folder).mkdir(parents=True)
    for label, track, frame in np.ndindex(2, 4, 3):
        Image.new("RGB", (4, 4), (track, frame, label)).save(
            top / f"Final_Training/Images/0000{label}/0000{track}_0000{frame}.ppm"
        )
        Image.new("RGB", (4, 4)).save(top / f"Final_Test/Images/{label}.ppm")
    (top / "GT-final_test.csv").write_text("Filename;ClassId\n0.ppm;0\n1.ppm;1")
    plain, tuning = (
        stream(tmp_path, name="gtsrb_signs", tasks=2, image_size=4, validation=share).tasks[1] for share in (0, 0.1)
    )
    assert torch.equal(plain.train[:].x, tuning.train[:].x) and len(plain.train) == 5 and not len(plain.validation)
    assert plain.train[:].x[:, 0].max() < 3 and tuning.validation[:].x[:, 0, 0, 0].tolist() == [3, 3]
    Image.new("RGB", (4, 4)).save(top / "Final_Training/Images/00000/7.ppm")
    with pytest.raises(CllightError, match="own file names"):
        load_dataset("gtsrb_signs", str(tmp_path))


def test_an_online_stream_is_seen_once(data):
    assert "seen once" in refusal(["fit", *arguments(data, "run", "finetune", "--data.online=true")])
    first = arguments(data, "run", "finetune", "--data.online=true", "--model.epochs=1", "--model.first_epochs=2")
    assert "set --model.first_epochs 1" in refusal(["fit", *first])
    online = ("--data.online=true", "--model.epochs=1", "--data.steps_per_batch=3", "--model.write=during")
    method = fit(data, "run", "er", *online)
    assert [task["steps"] for task in results("run")["tasks"]] == [9] * 3
    assert len(method.reservoir) == len(method.reservoir.x.flatten(1).unique(dim=0)) == 81
    fit(data, "memory", "gdumb", *online[:3], "--model.epochs=2", "--model.passes=2", "--data.first_tasks=1")
    assert results("memory")["tasks"][0]["steps"] == 2 * 3


@pytest.mark.parametrize("mask", ["never", "testing", "always"])
def test_unseen_classes_are_masked(data, mask):
    options = ("finetune", "--data.mask_unseen", mask, "--data.first_tasks=1")
    fit(data, "run", *options, scenario="class")
    start = fit(data, "start", *options, "--model.lr=1e-30", scenario="class")
    method = Method.load_from_checkpoint("run/last.ckpt")
    assert torch.equal(method.net.head.weight[2:], start.net.head.weight[2:]) == (mask == "always")
    method.net.head.bias.data[5] = 1e3
    answers = set(method.classify(start.stream.tasks[0].test[:].x))
    assert answers == ({"class 5"} if mask == "never" else {"class 0", "class 1"})


def test_joint_training_at_once_sees_every_class(data):
    for mask in ("never", "always"):
        fit(data, mask, "joint", "--model.at_once=true", "--data.mask_unseen", mask, scenario="class")
    assert results("always")["matrix"][-1] == results("never")["matrix"][-1]


class Planned(TaskStream):
    def divide(self, data):
        return self.plan


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ([("a", [0], [0])], "list of cllight.data.TaskRows"),
        ([TaskRows("a", [0], [0])], "gave 1 tasks, but data.tasks is 2"),
        ([TaskRows("a", [], [0])], r"task 1 \(a\) has no training image"),
        ([TaskRows("a", [90], [0])], "row numbers from 0 to 89"),
        ([TaskRows("a", [0], np.ones(90, bool))], "test must be a mask of length 36"),
        ([TaskRows("a", [0], [0], [6])], "labels go from 0 to 5"),
        ([TaskRows("a", [0], [0])] * 2, "cannot have a head each"),
    ],
)
def test_slips_in_a_division(data, plan, cause):
    made = Planned("blobs", str(data), scenario="task", tasks=2)
    made.plan = plan
    with pytest.raises(CllightError, match=cause):
        made.setup()


@pytest.mark.parametrize(("page", "example"), [("streams.md", 0), ("metrics.md", 0), ("metrics.md", 1)])
def test_the_manuals_examples_print_the_figures_that_it_shows(page, example, capsys):
    main([*commands(page)[example][1:], *QUIET, "--model.epochs=1"])
    printed, shown = (text.splitlines()[-1] for text in (capsys.readouterr().out, blocks(page, "text")[example]))
    assert printed.split()[::2] == shown.split()[::2]


@pytest.fixture
def rotated(monkeypatch):
    """The manual's own stream, and its command."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "rotated", raising=False)
    Path("rotated.py").write_text(blocks("streams.md", "python")[0])
    return [*commands("streams.md")[-1][1:], *QUIET, "--model.epochs=1"]


def test_an_own_stream_runs_resumes_and_is_tested(rotated):
    main([*rotated, "--trainer.default_root_dir=whole"])
    assert [task["name"] for task in results("whole")["tasks"]] == ["0°", "30°", "60°"]
    main([*rotated, "--trainer.default_root_dir=pieces", "--data.first_tasks=1"])
    main(["fit", "-c", "pieces/config.yaml", "--data.first_tasks=3"])
    assert_same_run("whole", "pieces")
    assert [task.accuracy for task in cllight.test("whole").tasks] == results("whole")["matrix"][-1]
    assert "data.degrees was 30" in refusal(["fit", "-c", "whole/config.yaml", "--data.degrees=10"])
    Path("rotated.py").write_text(Path("rotated.py").read_text() + "\nedited = True\n")
    del sys.modules["rotated"]
    assert "rotated.py has changed" in refusal(["fit", "-c", "whole/config.yaml"])


def test_an_own_stream_in_a_table(rotated):
    row = {"set": {"data": "rotated.Rotated", "data.tasks": 2, "model.epochs": 1}, "choose": {"model.lr": [0.01]}}
    Path("own.yaml").write_text(json.dumps({"benchmark": "split_digits", "rows": {"finetune": row}}))
    main(["table", "own.yaml", "--jobs=1"])
    (cell,) = json.loads(Path("logs/tables/own/table.json").read_text())["rows"]["finetune"]["cells"].values()
    assert [task["name"] for task in cell["tasks"]] == ["0°", "15°"]


@pytest.mark.parametrize(
    "named",
    [
        ["--data", "test_streams.Planned"],
        ["--data.class_path=test_streams.Planned"],
        ["-c", json.dumps({"data": {"class_path": "test_streams.Planned", "init_args": {"flip": False}}})],
    ],
)
def test_a_class_path_keeps_the_options_before_and_after_it(named):
    benchmark = ["-c", str(ROOT / "configs/benchmarks/split_digits.yaml")]
    for words in ([*benchmark, *named], [*named, *benchmark]):
        made = Fit([*words, "--data.tasks=2", *QUIET]).datamodule
        assert (type(made).__name__, made.batch_size, made.stop) == ("Planned", 32, 2)
