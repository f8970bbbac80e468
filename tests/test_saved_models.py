"""A saved model loads, is scored and is exported as the model that its run scored."""

import json
import shutil
import zipfile
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from own_methods import Herding
from support import QUIET, ROOT, SMALL_BACKBONE, Tiny, blobs, files_in, fit, refusal, results, write_classes
from test_own_trainer import made, stream, trainer
from test_released import unpack
from test_user_code import MINE, edit, project  # noqa: F401

import cllight
from cllight.cli import main
from cllight.data.images import read_image
from cllight.errors import CllightError
from cllight.methods import ER, Method, Ridge
from cllight.networks import MLP

pytestmark = pytest.mark.filterwarnings("ignore:`max_epochs` was not set", "ignore:The number of training batches")


class SeenOnly(Method):
    """Its rule reads the cursor, what ``prepare_task`` derives, and a draw that is never registered."""

    def build(self):
        self.tilt = torch.randn(len(self.stream.classes))

    def prepare_task(self):
        self.first = self.task.outputs.start

    def test_logits(self, batch):
        logits = self.logits(batch) + self.tilt
        return torch.cat([logits[:, : self.first] + 1, logits[:, self.first : self.task.outputs.stop]], 1)


class Centred(Method):
    def build(self):
        self.centre = self.stream.tasks[0].train[:].x.float().mean()


def tasks_of(data, **changes):
    tasks = stream(data, **changes)
    tasks.setup()
    return tasks


def accuracy(names, tasks, task):
    return 100 * fmean(name == tasks.classes[label] for name, label in zip(names, task.test.labels, strict=True))


def exported(file):
    extra = {"classes.json": ""}
    model = torch.export.load(file, extra_files=extra).module()
    return model, json.loads(extra["classes.json"])


@pytest.mark.parametrize(
    ("method", "scenario", "options"),
    [
        ("trgp", "task", []),
        ("finetune", "class", ["--model=own_methods.Herding"]),
        ("finetune", "class", ["--model=test_saved_models.SeenOnly", "--data.mean=[0.4]", "--data.std=[0.2]"]),
        ("finetune", "task", ["--model=own_methods.AdapterForEachTask", "--trainer.precision=64-true"]),
        ("ridge", "class", ["--model.network=cllight.networks.Backbone", *SMALL_BACKBONE]),
    ],
)
def test_a_kept_model_is_the_one_that_was_scored(data, method, scenario, options):
    shutil.copytree(data, "data")
    trained = fit("data", "run", method, *options, "--keep_each_task=true", scenario=scenario)
    matrix, before, tasks = results("run")["matrix"], files_in("run"), tasks_of(data, scenario=scenario)
    card = cllight.test("run/after-task-2.ckpt")
    assert [task.accuracy for task in card.tasks] == matrix[1]
    assert card.accuracy == pytest.approx(fmean(matrix[1])) and np.sum(card.confusion) == 24
    shutil.rmtree("data")
    random = torch.get_rng_state()
    loaded = Method.load_from_checkpoint("run/after-task-2.ckpt")
    assert torch.equal(random, torch.get_rng_state())
    assert type(loaded) is type(trained) and not any(module.training for module in loaded.modules())
    for task in tasks.tasks[:2]:
        batch, index = task.test[:], task.index if scenario == "task" else None
        names = loaded.classify(batch.x, index)
        assert accuracy(names, tasks, task) == pytest.approx(matrix[1][task.index])
    assert loaded(batch.x).shape == (12, 6)
    with torch.no_grad(), loaded.inference(1):
        logits = loaded.checked_test_logits(batch)
    cllight.export("run/after-task-2.ckpt", "model.pt2", task=2 if scenario == "task" else None)
    model, classes = exported("model.pt2")
    expected = logits[:, [tasks.classes.index(name) for name in classes]].softmax(1)
    torch.testing.assert_close(model(batch.x.contiguous()), expected, rtol=0, atol=1e-4)
    assert files_in("run") == before


@pytest.mark.parametrize("name", ["trgp", "er"])
def test_a_loaded_method_is_tested_and_goes_on_bit_for_bit(data, name):
    whole = fit(data, "run", name, "--keep_each_task=true")
    loaded = Method.load_from_checkpoint("run/after-task-2.ckpt")
    (scores,) = trainer().test(loaded, datamodule=stream(data, scenario="task"), verbose=False)
    first, second = results("run")["matrix"][1]
    assert scores == pytest.approx({"test/task 01": first, "test/task 02": second, "test/acc": (first + second) / 2})
    trainer().fit(loaded, datamodule=stream(data, scenario="task"))
    torch.testing.assert_close(loaded.net.state_dict(), whole.net.state_dict(), rtol=0, atol=0)
    assert loaded.results()["matrix"] == results("run")["matrix"]


def test_a_scripts_checkpoint_keeps_its_plain_arguments(data):
    method, saver = made(ER, momentum=np.float64(0.5)), ModelCheckpoint("saved", save_top_k=-1)
    trainer(enable_checkpointing=True, callbacks=[saver]).fit(method, datamodule=stream(data))
    path, expected = saver.best_model_path, pytest.approx(method.results()["acc"])
    with pytest.raises(CllightError, match="needs network again"):
        Method.load_from_checkpoint(path)
    with pytest.raises(CllightError, match="of ER, not Ridge"):
        Ridge.load_from_checkpoint(path)
    loaded = ER.load_from_checkpoint(path, network=MLP())
    assert loaded.optimizer_choice.momentum == 0.5
    for subject, start in ((loaded, None), (method, None), (method, path), (made(ER), path)):
        assert (
            trainer().test(subject, datamodule=stream(data), ckpt_path=start, verbose=False)[0]["test/acc"] == expected
        )
    with pytest.raises(CllightError, match="another point"):
        trainer().test(method, datamodule=stream(data), ckpt_path=min(Path("saved").iterdir()))
    with pytest.raises(CllightError, match="first_tasks"):
        trainer().test(method, datamodule=stream(data, first_tasks=1))
    with pytest.raises(CllightError, match="N × 3 × 8 × 8"):
        loaded.classify(torch.zeros(1, 3, 8, 8))


def test_a_method_that_builds_from_examples_is_given_them(data):
    method, saver = Centred(epochs=1), ModelCheckpoint("saved", every_n_train_steps=5)
    trainer(enable_checkpointing=True, callbacks=[saver]).fit(method, datamodule=stream(data))
    loaded = Method.load_from_checkpoint(saver.best_model_path)
    assert loaded.centre == method.centre
    with pytest.raises(CllightError, match="saved inside an epoch"):
        trainer().fit(loaded, datamodule=stream(data))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_released_runs_and_learners_load(version):
    unpack(ROOT / f"tests/released/format-{version}.tar.xz")
    run = min(Path("runs").glob("ri*"), default=None) or min(Path("runs").iterdir())
    assert len(cllight.test(run).tasks) == len(Method.load_from_checkpoint(run / "last.ckpt").history) > 1
    for name in ("frozen", "trained"):
        stored = json.loads(Path(f"{name}.json").read_text())
        images = torch.stack([torch.from_numpy(np.array(read_image(each["path"]))).movedim(-1, 0) for each in stored])
        assert Method.load_from_checkpoint(f"{name}/last.ckpt").classify(images) == [each["label"] for each in stored]


def test_keeping_models_may_begin_later_and_restart_drops_them(data, caplog):
    fit(data, "run", "finetune", "--data.first_tasks=2")
    fit(data, "run", "finetune", "--keep_each_task=true")
    assert sorted(path.name for path in Path("run").glob("after*")) == ["after-task-2.ckpt", "after-task-3.ckpt"]
    assert "after tasks 1 were not kept" in caplog.text
    assert "needs it" in refusal(["export", "run", "run/after-task-2.ckpt", "--force"])
    assert "give --task, one of 1 (class 0, class 1)" in refusal(["export", "run", "model.pt2"])
    assert "leave out FOLDER" in refusal(["test", "run", "."])
    np.savez("blobs.npz", **blobs(seed=1))
    assert "not the one this run began with" in refusal(["test", "run", "--data.root=."])
    fit(data, "run", "finetune", "--restart", "--data.scenario=domain", "--data.first_tasks=1")
    assert not list(Path("run").glob("after*"))
    assert "pixels were permuted" in refusal(["export", "run", "model.pt2"])


def test_a_run_is_not_scored_by_code_that_answers_otherwise(data, project):  # noqa: F811
    fit(data, "run", "finetune", *MINE, "--data.first_tasks=1")
    card = cllight.test("run")
    edit("mine_late.py", new="FACTOR = -1.0")
    assert cllight.test("run") == card
    edit("mine_base.py", "1.0", "1.1")
    assert "mine_base.py" in refusal(["test", "run"])


def test_a_grey_nearest_mean_run_on_batch_statistics_exports_its_stored_ones(caplog):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    np.savez("blobs.npz", **blobs(shape=(8, 6, 1)))
    options = ["--model=own_methods.Herding", "--model.batch_statistics=true"]
    fit(".", "run", "finetune", *options, network="test_saved_models.Grey", scenario="class")
    assert [task.accuracy for task in cllight.test("run").tasks] == results("run")["matrix"][-1]
    cllight.export("run", "model.onnx")
    assert "uses the stored ones" in caplog.text
    session, tasks = onnxruntime.InferenceSession("model.onnx"), tasks_of(".")
    answers = [session.run(None, {"images": task.test[:].x.numpy()})[0].argmax(1) for task in tasks.tasks]
    found = fmean(
        100 * (own == task.test.labels.numpy()).mean() for own, task in zip(answers, tasks.tasks, strict=True)
    )
    assert found == pytest.approx(results("run")["with_stored_statistics"]["acc"])


class Grey(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(48, 9), torch.nn.BatchNorm1d(9))


def test_a_learner_answers_by_its_own_rule_and_is_tested_on_unseen_photos(capsys):
    options = ["--model=own_methods.Herding", "--model.network=support.Tiny", "--data.image_size=8", *QUIET]
    cllight.learn("learner", write_classes("pets", ["cat", "dog"], 8), *options)
    cllight.learn("learner", write_classes("farm", ["cow"], 8), *QUIET)
    before, method = files_in("learner"), Herding.load_from_checkpoint("learner/last.ckpt", network=Tiny())
    answers = cllight.predict("learner", write_classes("new", {"cat": 5, "cow": 2}, start=100))
    images = torch.stack([torch.from_numpy(np.array(read_image(each.path))).movedim(-1, 0) for each in answers])
    assert [each.label for each in answers] == method.classify(images)
    cllight.export("learner", "model.pt2")
    assert exported("model.pt2")[0](images).amax(1).tolist() == pytest.approx([a.confidence for a in answers], abs=1e-4)
    with zipfile.ZipFile("model.pt2") as archive:
        size = sum(
            entry.file_size for entry in archive.infolist() if "/data/" in entry.filename and "tensor" in entry.filename
        )
        content = b"".join(map(archive.read, archive.namelist()))
    assert 0 < size < 1.5 * sum(tensor.nbytes for tensor in method.net.state_dict().values())  # so no teacher
    for image in method.memory.x:
        assert image.numpy().tobytes() not in content and image.movedim(0, -1).numpy().tobytes() not in content

    write_classes("new", ["yak"], 2)
    write_classes("new", ["dog"], 8)
    capsys.readouterr()
    main(["test", "learner", "new", "--json"])
    card = json.loads(capsys.readouterr().out)
    assert (card["unknown_classes"], card["already_learnt"]) == (["yak"], 7)  # the eighth was held out
    assert [(each["name"], each["images"]) for each in card["classes"]] == [("cat", 5), ("dog", 1), ("cow", 2)]
    assert card["confusion"][0] == [sum(a.label == name for a in answers[:5]) for name in ("cat", "dog", "cow")]
    assert card["balanced_accuracy"] == pytest.approx(fmean(each["accuracy"] for each in card["classes"]))
    assert [task.accuracy for task in cllight.test("learner").tasks] == results("learner")["matrix"][-1]
    Path("new/cat/bad.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert "bad.png" in refusal(["test", "learner", "new"])
    main(["test", "learner", "new", "--skip-problems"])
    assert f"accuracy {card['accuracy']:.2f}%" in capsys.readouterr().out
    write_classes("only/test", ["cat"], 2, start=200)
    assert cllight.test("learner", "only").classes[0].images == 2
    assert files_in("learner") == before
