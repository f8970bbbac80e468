"""A run knows the user's code that it ran, and --restart begins again."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest
from support import arguments, assert_same_run, files_in, fit, refusal, results

from cllight.cli import main
from cllight.runs.code import UserCode, edited_since
from cllight.runs.folder import RunFolder

FILES = {
    "mine/__init__.py": "",
    "mine/method.py": '''
import numpy
from cllight.methods import Finetune
from .parts import weights

class Scaled(Finetune):
    """Scales the loss."""

    def loss(self, batch):
        import mine_late
        return {"task": super().loss(batch)["task"] * weights.FACTOR * mine_late.FACTOR}
''',
    "mine/parts/weights.py": "FACTOR = 1.0\n",
    "mine/unused.py": "FACTOR = 1.0\n",
    "mine_late.py": "FACTOR = 1.0\n",
    "mine_base.py": "from torch import nn\nFACTOR = 1.0\n"
    "class Base(nn.Sequential):\n    def forward(self, x):\n        return FACTOR * super().forward(x)\n",
    "mine_network.py": "import importlib\nfrom torch import nn\n"
    "class Flat(importlib.import_module('mine_base').Base):\n"
    "    def __init__(self):\n        super().__init__(nn.Flatten(), nn.LazyLinear(8))\n",
    "mine_callback.py": "from cllight.callbacks import TaskCallback\nFACTOR = 1.0\n"
    "class Shrink(TaskCallback):\n    def on_task_end(self, method):\n        method.model.weights[0].mul_(FACTOR)\n",
}
MINE = ["--model=mine.method.Scaled", "--model.network=mine_network.Flat", "--model.epochs=1"]
CALLBACK = "--trainer.callbacks=mine_callback.Shrink"


def new_process():
    for name in [name for name in sys.modules if name.startswith("mine")]:
        del sys.modules[name]
    importlib.invalidate_caches()


def edit(name, old="FACTOR = 1.0", new="FACTOR = 0.01"):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))
    new_process()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # bytecode is dated only to the second
    yield
    new_process()


def command(data, run, *extra):
    return ["fit", *arguments(data, run, "finetune", *MINE, *extra)]


def digests():
    importlib.import_module("mine.method")
    return UserCode({"class_path": "mine.method.Scaled"}).digests


def test_the_code_is_the_users_imports_and_no_library():
    assert set(digests()) == {"mine", "mine.method", "mine.parts.weights", "mine_late"}
    assert "mine_late" not in sys.modules
    assert not UserCode(["cllight.methods.EWC", "torch.nn.ReLU", "json.loads", "resnet18.a1_in1k", 3]).digests


def test_a_digest_is_the_same_in_every_python():
    Path("mine_late.py").write_text("class A:\n    def f(self, x=None, *, y=0):\n        return f'{x!r} é', b'', ...\n")
    assert digests()["mine_late"] == "4212581d3a0daeb2"


@pytest.mark.parametrize(
    ("name", "old", "new", "matters"),
    [
        ("mine/method.py", "Scales the loss.", "Other words.", False),
        ("mine/method.py", "import numpy\n", "import  numpy  # why\r\n\n\n", False),
        ("mine/method.py", '{"task": super()', "{\n'task':\n super()", False),
        ("mine/unused.py", "1.0", "2.0", False),
        ("mine/method.py", '{"task"', '{"other"', True),
        ("mine_late.py", "1.0", "1", True),
        ("mine_late.py", "1.0", "(", True),
    ],
)
def test_only_an_edit_of_meaning_counts(name, old, new, matters):
    before = digests()
    edit(name, old, new)
    assert bool(edited_since(before)) == (digests() != before) == matters


@pytest.mark.parametrize("name", ["mine/parts/weights.py", "mine_late.py", "mine_base.py", "mine_callback.py"])
def test_fit_refuses_after_an_edit_and_restart_gives_the_new_result(data, tmp_path, name):
    main(command(data, "run", CALLBACK))
    before = files_in("run")
    edit(name)
    message = refusal(command(data, "run", CALLBACK))
    assert f"{tmp_path / name} has changed" in message and "--restart" in message
    assert files_in("run") == before
    main(command(data, "run", CALLBACK, "--restart"))
    main(command(data, "fresh", CALLBACK))
    assert_same_run("fresh", "run")
    assert "restart" not in Path("run/config.yaml").read_text()


def test_a_run_records_the_code_that_ran_and_not_the_file_as_it_now_is(data):
    main(command(data, "first"))
    Path("mine_late.py").write_text("FACTOR = 0.01\n")  # this process still holds the old module
    main(command(data, "second"))
    assert_same_run("first", "second")
    new_process()
    assert "mine_late.py has changed" in refusal(command(data, "second"))


def test_the_code_may_move(data, tmp_path, monkeypatch):
    main(command(data, "run", "--data.first_tasks=1"))
    Path("elsewhere").mkdir()
    for path in tmp_path.glob("mine*"):
        shutil.move(path, "elsewhere")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    new_process()
    main(command(data, "run"))
    assert len(results("run")["matrix"]) == 3


def test_a_run_that_knows_no_code_opens_and_knows_it_from_then_on(data):
    main(command(data, "run"))
    Path("run/code.json").unlink()
    main(command(data, "run"))
    edit("mine_late.py")
    assert "mine_late.py has changed" in refusal(command(data, "run"))


def test_a_finished_run_is_not_passed_off_as_one_with_other_callbacks(data):
    main(command(data, "run"))
    main(command(data, "run", "--trainer.callbacks=ModelSummary"))
    assert "finished with other trainer.callbacks" in refusal(command(data, "run", CALLBACK))


def test_restart_throws_away_only_the_runs_own_files(data):
    fit(data, "run", "spectral", logged=True)
    old = set(files_in("run"))
    own = {Path(name): b"mine" for name in ("notes.txt", "photo.png", "best.ckpt")}
    for path, content in own.items():
        ("run" / path).write_bytes(content)
    Path("run/last.ckpt").write_bytes(b"damaged")
    fit(data, "run", "ewc", "--restart")
    found = files_in("run")
    assert {path.name for path in old & set(found)} == {"config.yaml", "code.json", "last.ckpt", "results.json"}
    assert own.items() <= found.items()
    fit(data, "fresh", "ewc")
    assert_same_run("fresh", "run")


def test_a_restart_that_is_refused_throws_nothing_away(data):
    fit(data, "run")
    before = files_in("run")
    assert "only 6 classes" in refusal(["fit", *arguments(data, "run", "finetune", "--restart", "--data.tasks=7")])
    with RunFolder(Path("run")).locked():
        assert "another process" in refusal(["fit", *arguments(data, "run", "finetune", "--restart")])
    assert files_in("run") == before


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (None, "not the configuration of a run"),
        ("{model: {class_path: a.B}, data: {}, trainer: {}}", "not the configuration of a run"),
        ("{model: {class_path: a.B}, data: {scenario: class, held_out: 50}, trainer: {}}", "holds a learner"),
    ],
)
def test_restart_spares_a_learner_and_another_programs_checkpoint(data, config, cause):
    Path("run").mkdir()
    Path("run/last.ckpt").write_bytes(b"precious")
    if config:
        Path("run/config.yaml").write_text(config)
    before = files_in("run")
    assert cause in refusal(["fit", *arguments(data, "run", "finetune", "--restart")])
    assert files_in("run") == before
