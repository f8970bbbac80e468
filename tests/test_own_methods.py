"""Whatever a researcher writes works, or is refused with the cause."""

import copy
import os
import pickle
from pathlib import Path

import numpy as np
import own_methods
import pytest
import torch
import torch.nn.functional as F
from support import (
    QUIET,
    InterruptAfterEachSave,
    Interrupted,
    Tiny,
    arguments,
    assert_same_run,
    files_in,
    fit,
    results,
    tensors,
    write_classes,
)
from test_steps import Literal, check
from torch import nn

import cllight
from cllight.callbacks import TaskCallback
from cllight.engine.packing import unpack
from cllight.errors import CllightError
from cllight.memory.replay import ExampleMemory
from cllight.methods import EWC, Method, Projection, Replay, Train
from cllight.runs import saving
from cllight.runs.checkpoint import load_checkpoint
from cllight.runs.fit import Fit

WITH_OWN_PARAMETERS = ["AuxiliaryHead", "AdapterForEachTask", "ProjectorForEachTask", "BiasCorrection"]
ADAM = ("--model.optimizer=adam", "--model.lr=0.003")


def own(name):
    return f"--model={'own_methods' if hasattr(own_methods, name) else __name__}.{name}"


def in_pieces(data, run, *options, **settings):
    for _ in range(40):
        attempt = Fit(arguments(data, run, *options, **settings))
        attempt.trainer.callbacks.append(InterruptAfterEachSave())
        try:
            return attempt.run()
        except Interrupted:
            pass
    raise AssertionError("the run does not advance")


class Snapshots(TaskCallback):
    def on_fit_start(self, trainer, method):
        self.after = []

    def on_task_recorded(self, method):
        self.after.append(copy.deepcopy(dict(method.net.named_parameters())))


def snapshots(data, *options, **settings):
    run, watcher = Fit(arguments(data, "run", *options, **settings)), Snapshots()
    run.trainer.callbacks.append(watcher)
    return run.run(), watcher.after


@pytest.mark.parametrize(
    "options",
    [
        *(
            (own(name), *ADAM)
            for name in (*WITH_OWN_PARAMETERS, "Herding", "PlainPython", "FrozenBody", "KeepsExamples")
        ),
        (own("BiasCorrection"), "--model.schedule=plateau", "--model.drift_penalty=1"),
        (own("StepsDown"), "--model.epochs=3"),
        (own("WarmsUp"),),
        (own("OneCycle"),),
        ("--model.optimizer=torch.optim.RMSprop", "--model.optimizer.momentum=0.5", "--model.lr=0.001"),
        ("--model.schedule=torch.optim.lr_scheduler.ExponentialLR", "--model.schedule.gamma=0.5", "--model.epochs=3"),
        (
            "--model.schedule=torch.optim.lr_scheduler.ReduceLROnPlateau",
            "--model.schedule.patience=0",
            "--model.schedule.threshold=0.9",
        ),
    ],
    ids=lambda options: " ".join(options[:2]).replace("--model", ""),
)
def test_it_resumes_bit_for_bit(data, options, monkeypatch):
    monkeypatch.setattr(saving, "WORK_PER_SAVE", 0)
    fit(data, "whole", "finetune", *options)
    in_pieces(data, "pieces", "finetune", *options)
    assert_same_run("whole", "pieces")
    assert all(task.get("moved", 1) > 0 for task in results("whole")["tasks"])


@pytest.mark.parametrize("name", [*WITH_OWN_PARAMETERS, "Herding"])
def test_it_can_be_a_learner(name):
    options = ("--model.network=support.Tiny", "--data.image_size=8", "--model.epochs=15", "--model.lr=0.01")
    cllight.learn("run", write_classes("pets", ["cat", "dog"], 8), own(name), *options, *QUIET)
    for folder, label in (("farm", "cow"), ("zoo", "yak")):
        cllight.learn("run", write_classes(folder, [label], 8), *QUIET)
    assert len(results("run")["matrix"]) == 3
    assert {answer.label for answer in cllight.predict("run", "zoo")} <= {"cat", "dog", "cow", "yak"}


def test_random_constants_stay_what_they_were(data):
    options = (own("RandomFeatures"), "--model.network=support.Tiny", "--data.image_size=8", "--model.epochs=1", *QUIET)
    cllight.learn("learner", write_classes("pets", ["cat", "dog"], 4), *options)
    cllight.learn("learner", write_classes("farm", ["cow"], 4), *QUIET)
    first, second = results("learner")["tasks"]
    assert first["drawn"] == second["drawn"]

    saved = fit(data, "run", "finetune", own("RandomFeatures"), "--data.first_tasks=1")
    torch.manual_seed(1)
    other = own_methods.RandomFeatures(network=Tiny())
    other.attach(saved.stream)
    other.restore(load_checkpoint(Path("run/last.ckpt")), torch.device("cpu"))
    assert torch.equal(other.early, saved.early) and torch.equal(other.late, saved.late)


def test_a_kept_set_of_examples_is_saved_without_the_rest(data):
    fit(data, "run", "finetune", own("PlainPython"))
    saved = load_checkpoint(Path("run/last.ckpt"))["own_state"]["tensors"]
    assert max(len(tensor) for tensor in saved) == 4


@pytest.mark.parametrize("method", ["si", "fs_dgpm", "lss_trgp", "owm", "ogd", "adam_nscl", "spectral", "best_replay"])
def test_a_bundled_method_needs_no_pickle(data, method):
    fit(data, "run", method, "--data.first_tasks=2", "--model.epochs=1")
    assert load_checkpoint(Path("run/last.ckpt"))["own_state"] is None


def test_the_test_rule_gives_the_scores(data):
    method = fit(data, "run", "finetune", own("Herding"), *ADAM, scenario="class")
    with torch.no_grad(), method.inference(0):
        for task, score in zip(method.stream.tasks, results("run")["matrix"][-1], strict=True):
            batch = task.test[:]
            nearest = torch.cdist(F.normalize(method.net.features(batch.x)), method.means).argmin(1)
            assert score == pytest.approx(100 * (nearest == batch.y).double().mean())


class Modes(TaskCallback):
    def on_train_batch_start(self, trainer, method, *_):
        assert all(module.training for module in method.net.modules())


def test_a_teacher_neither_decays_nor_leaves_the_network_in_eval_mode(data):
    options = (own("Herding"), "--model.weight_decay=0.1", f"--trainer.callbacks={__name__}.Modes")
    fit(data, "run", "finetune", *options, "--data.first_tasks=1")
    teacher = tensors("run")["teacher.head.weight"]

    class TeacherStands(TaskCallback):
        def on_epoch_recorded(self, method, metrics):
            torch.testing.assert_close(method.teacher.head.weight.data, teacher, rtol=0, atol=0)

    run = Fit(arguments(data, "run", "finetune", *options, "--data.first_tasks=2"))
    run.trainer.callbacks.append(TeacherStands())
    assert len(run.run().history) == 2


class FreezesLayer(TaskCallback):
    def on_task_start(self, method):
        method.net.body[6].requires_grad_(method.cursor.task != 1)


@pytest.mark.parametrize(
    "method", ["finetune", "ewc", "si", "lwf", "sgp", "lss_trgp", "gpcns", "owm", "adam_nscl", "fs_dgpm"]
)
def test_a_layer_frozen_at_a_boundary_stands_still_until_it_is_freed(data, method):
    options = (f"--trainer.callbacks={__name__}.FreezesLayer", "--model.weight_decay=0.01")
    _, (first, second, third) = snapshots(data, method, *options, *["--model.threshold=0.5"] * ("gp" in method))
    assert torch.equal(first["body.6.weight"], second["body.6.weight"])
    assert not torch.equal(second["body.6.weight"], third["body.6.weight"])
    assert not torch.equal(first["body.9.weight"], second["body.9.weight"])


class HeadOnly(Method):
    def trained_parameters(self):
        return [*self.net.head.parameters(), self.net.body[6].bias]


def test_what_is_left_out_of_the_trained_parameters_stands_still(data):
    _, (first, *_, last) = snapshots(data, "finetune", own("HeadOnly"))
    moved = {name for name in first if not torch.equal(first[name], last[name])}
    assert moved == {"head.weight", "head.bias", "body.6.bias"}


class ExtraBackward(Method):
    """An adversarial step on the inputs, a stray ``backward``, and a penalty on the gradient."""

    def loss(self, batch):
        x = self.net.normalised(batch.x).requires_grad_()
        (slope,) = torch.autograd.grad(self.task_loss(self(x), batch.y), x)
        self(x).square().sum().backward()
        loss = self.task_loss(self(x + 0.1 * slope.sign()), batch.y)
        gradients = torch.autograd.grad(loss, list(self.net.parameters()), create_graph=True)
        return {"task": loss, "flat": 0.1 * sum(gradient.square().sum() for gradient in gradients)}


class LiteralExtraBackward(Literal):
    def loss(self, method, batch):
        x = self.net.normalised(batch.x).requires_grad_()
        (slope,) = torch.autograd.grad(F.cross_entropy(self.net(x), batch.y), x)
        loss = F.cross_entropy(self.net(x + 0.1 * slope.sign()), batch.y)
        gradients = torch.autograd.grad(loss, list(self.values.values()), create_graph=True)
        return loss + 0.1 * sum(gradient.square().sum() for gradient in gradients)


@pytest.mark.usefixtures("float64")
def test_only_the_returned_loss_reaches_the_update(data):
    check(data, LiteralExtraBackward(), "finetune", own("ExtraBackward"), scenario="class")


class ReplaysFromAMemory(Method):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.memory = ExampleMemory()

    def on_task_end(self):
        self.memory.add(self.task.train.sample_evenly(8)[:])

    def loss(self, batch):
        return super().loss(batch.join(self.memory.everything()) if len(self.memory) else batch)


class ReplaysFromTensors(Method):
    def on_task_end(self):
        new = self.task.train.sample_evenly(8)[:]
        self.old = self.old.join(new) if self.cursor.task else new

    def loss(self, batch):
        return super().loss(batch.join(self.old) if self.cursor.task else batch)


class TwoViews(Method):
    def loss(self, batch):
        return super().loss(batch.join(batch))


@pytest.mark.parametrize(("name", "sets"), [("ReplaysFromAMemory", 0), ("ReplaysFromTensors", 0), ("TwoViews", 3)])
def test_replay_shares_one_set_of_statistics_unasked(data, name, sets):
    assert len(fit(data, "run", "finetune", own(name)).statistics) == sets
    assert results("run")["stored_examples"] == (0 if sets else 16)


def test_examples_in_plain_attributes_are_counted(data):
    fit(data, "run", "finetune", own("KeepsExamples"), network="cllight.networks.MLP")
    found = results("run")
    assert (found["stored_examples"], found["examples_kept"], found["state_bytes"]) == (8, 12, 12 * 8 * 8 * 3)


def test_a_scheduler_can_ask_how_long_its_phase_is(data):
    fit(data, "run", "finetune", own("OneCycle"), "--model.epochs=3")
    assert [task["planned"] for task in results("run")["tasks"]] == [[3, 9]] * 3


def test_a_test_rule_cannot_see_the_labels(data, monkeypatch):
    monkeypatch.setitem(globals(), "Careless", careless(test_logits=lambda _, batch: torch.eye(6)[batch.y]))
    assert fit(data, "run", "finetune", own("Careless"), scenario="class").results()["acc"] < 20


class Measures(Method):
    def on_task_start(self):
        self.measurements |= {"scalar": np.float32(0.5), "by class": {np.int64(1): np.arange(2)}}

    def loss(self, batch):
        self.record("half", 0.5)
        self.record("count", torch.tensor([2], device=self.device))
        self.record("numpy", np.float64(3))
        return super().loss(batch)["task"]

    def on_task_end(self):
        self.record("late", torch.tensor(4.0))
        self.measurements |= {"tensor": torch.ones(2, requires_grad=True), "pair": (np.bool_(True), torch.tensor(2))}


def test_numbers_of_any_kind_are_recorded(data, monkeypatch):
    monkeypatch.setattr(saving, "WORK_PER_SAVE", 0)
    method = in_pieces(data, "run", "finetune", own("Measures"), "--data.first_tasks=1")
    expected = {"scalar": 0.5, "by class": {"1": [0, 1]}, "tensor": [1, 1], "pair": [True, 2], "late": 4}
    assert expected.items() <= results("run")["tasks"][0].items()
    metrics = fit(data, "whole", "finetune", own("Measures")).trainer.callback_metrics
    assert [metrics[name] for name in ("half", "count", "numpy")] == [0.5, 2, 3] and len(method.history) == 1


class Rates(TaskCallback):
    def on_fit_start(self, trainer, method):
        self.rates = []

    def on_train_batch_start(self, trainer, method, batch, index):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ((own("StepsDown"),), [0.1] * 3 + [0.01] * 3),
        ((own("WarmsUp"),), [0.01 * np.sin(step / 9) for step in range(1, 7)]),
        (("--model.optimizer=AdamW", "--model.schedule=cosine"), [0.05] * 3 + [0.025] * 3),
        (
            ("--model.schedule=ExponentialLR", "--model.schedule.gamma=0.5", "--model.schedule_interval=step"),
            [0.05 / 2**step for step in range(6)],
        ),
        ((own("BiasCorrection"),), [0.05] * 6 + [0.01] * 3),
    ],
)
def test_each_task_has_a_fresh_optimiser_and_schedule(data, options, rates):
    method = fit(data, "run", "finetune", *options, f"--trainer.callbacks={__name__}.Rates")
    assert method.trainer.callbacks[0].rates == pytest.approx(3 * rates)


@pytest.mark.parametrize(
    "options",
    [
        ("finetune", own("DecayingGPM")),
        ("gpm", "--model.optimizer=SGD", "--model.optimizer.weight_decay=0.5", "--model.optimizer.momentum=0.9"),
        ("gpm", "--model.optimizer=Adagrad"),
    ],
)
def test_projection_is_exact_under_any_optimiser(data, options):
    settings = ("--trainer.precision=64-true", "--model.threshold=0.8", "--data.first_tasks=2")
    method, (first, second) = snapshots(data, *options, *settings)
    for layer, memory in zip(method.model.shared_layers, method.memories, strict=True):
        names = [f"{layer.name}.{name}" for name in ("weight", "bias")[: len(layer.parameters)]]
        change = layer.join(*(second[name] - first[name] for name in names))
        assert (change @ memory.features.task_basis(0)).norm() < 1e-12 and change.norm() > 1e-3
    assert torch.equal(first["head.weight"][:2], second["head.weight"][:2])
    assert torch.equal(first["head.bias"][:2], second["head.bias"][:2])


def test_a_method_may_own_a_projection(data):
    _, (first, *_, last) = snapshots(data, "finetune", own("NoFirstInput"), *ADAM)
    change = last["body.9.weight"] - first["body.9.weight"]
    assert not change[:, 0].any() and change[:, 1:].any()


def test_a_phase_without_the_network_leaves_it_and_its_statistics_alone(data):
    class NetworkStands(TaskCallback):
        def on_train_batch_start(self, trainer, method, *_):
            self.before = copy.deepcopy(method.net.state_dict())

        def on_train_batch_end(self, trainer, method, *_):
            same = all(map(torch.equal, method.net.state_dict().values(), self.before.values()))
            assert same == (method.cursor.phase == 1)

    run = Fit(arguments(data, "run", "finetune", own("BiasCorrection")))
    run.trainer.callbacks.append(NetworkStands())
    assert [(record["epochs"], record["steps"]) for record in run.run().history] == [(5, 9)] * 3


def careless(base=Method, **members):
    return type("Careless", (base,), members | {"__module__": __name__})


def _make_module(method):
    method.extra = nn.Linear(2, 2)


def _grow(method):
    method.net.body.append(nn.Linear(20, 20))


def _grow_head(method):
    method.net.head = nn.Linear(20, 2)


def _distil_into_teacher(method, batch):
    return {"match": F.mse_loss(method(batch.x), method.teacher(batch.x))}


def _hide_parameter(method):
    method.scales = [nn.Parameter(torch.ones(()))]


def _use_hidden_parameter(method, batch):
    return {"task": method.task_loss(method.scales[0] * method.logits(batch), batch.y)}


def _copy_network(method):
    method.teacher = copy.deepcopy(method.net)


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        (careless(build=lambda self: setattr(self, "model", nn.Linear(1, 1))), (), "self.model belongs to cllight"),
        (careless(build=lambda self: setattr(self, "features", [])), (), "self.features belongs to cllight"),
        (careless(prepare_task=_make_module), (), "make extra.weight in on_task_start or build"),
        (careless(EWC, on_task_start=_grow), (), "keeps an importance for each weight"),
        (careless(on_task_start=_grow_head), (), "all 6 outputs from the start"),
        (careless(on_task_start=_copy_network, loss=_distil_into_teacher), (), "would train a copy of the network"),
        (careless(on_task_end=lambda self: copy.deepcopy(self)), (), "copy self.net for a teacher"),
        (careless(on_task_end=lambda self: setattr(self, "rule", lambda: 0)), (), "self.rule cannot be saved"),
        (careless(on_task_end=lambda self: self.measurements.update(file=Path())), (), r"measurements\['file'\] holds"),
        (careless(build=_hide_parameter, loss=_use_hidden_parameter), (), "nn.ParameterList"),
        (careless(teacher=None, on_task_end=_copy_network), (), "the class attribute teacher hides"),
        (careless(build=lambda self: setattr(self, "replay", Replay(5))), (), "unless loss calls its remember"),
        (careless(on_task_start=lambda self: setattr(self, "replay", Replay(5))), (), "in __init__ or build"),
        (careless(on_task_start=lambda self: ExampleMemory().everything()), (), "still empty"),
        (careless(test_logits=lambda self, batch: self(batch.x) * torch.nan), (), "not numbers"),
        (careless(__init__=lambda self: Method.__init__(self)), ("--model.epochs=1",), r"\*\*kwargs"),
        (careless(on_task_start=lambda self: self.requires_grad_(False)), (), "nothing is left to train"),
        (careless(loss=lambda self, batch: {"each": self.logits(batch)[:, 0]}), (), "loss/each must be one number"),
        (careless(loss=lambda self, batch: {"none": 0.0}), (), "depends on a trained parameter"),
        (careless(test_logits=lambda self, batch: self(batch.x).argmax(1)), (), "test_logits must give 12 × 6 scores"),
        (careless(phases=lambda self: Train()), (), "a list of Train and Solve"),
        (careless(configure_optimizers=lambda self: torch.optim.LBFGS(self.parameters())), (), "Solve phase"),
        (own_methods.StepsDown, ("--model.schedule=cosine",), "needs --model.schedule constant"),
        (Method, ("--model.optimizer=AdamW", "--model.optimizer.lr=1"), "takes its rate from --model.lr"),
        (Method, ("--model.optimizer=LBFGS", "--model.optimizer.momentum=1"), "momentum for torch.optim.LBFGS"),
        (Method, ("--model.optimizer=sgd", "--model.optimizer.momentum=1"), "sgd has no options of its own"),
        (
            Method,
            ("--model.optimizer=SGD", "--model.momentum=0.9"),
            "^give a torch optimiser its own --model.optimizer.momentum$",
        ),
        (
            careless(Projection, on_task_start=lambda self: self.net.body[6].bias.requires_grad_(False)),
            ("--model.hard=GPM",),
            "train both or neither",
        ),
    ],
)
def test_what_cannot_work_is_refused(data, monkeypatch, method, options, cause):
    monkeypatch.setitem(globals(), "Careless", method)
    with pytest.raises(CllightError, match=cause):
        fit(data, "run", "finetune", own("Careless"), *options)


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        ("training_step", r"override loss\(batch\)"),
        ("on_before_optimizer_step", r"override constrain\(gradient\)"),
        ("on_task_finish", "would never be called"),
        ("end_task", "would never be called"),
        ("on_train_epoch_end", r"must call super\(\).on_train_epoch_end"),
    ],
)
def test_an_override_that_would_not_work_is_refused_at_once(hook, cause):
    with pytest.raises(CllightError, match=cause):
        careless(**{hook: lambda self, *_: None})


@pytest.mark.parametrize(
    "mistake", [("--model.schedule=OneCycleLR", "--model.schedule.max_lr=1"), (own("Careless"),)], ids=["rate", "loss"]
)
def test_a_restart_with_a_mistake_in_it_keeps_the_run(data, monkeypatch, mistake):
    monkeypatch.setitem(globals(), "Careless", careless(loss=lambda self, batch: {"none": 0.0}))
    fit(data, "run", "finetune", "--data.first_tasks=1", "--keep_each_task=true")
    before = files_in("run")
    with pytest.raises(CllightError):
        fit(data, "run", "finetune", "--restart", *mistake)
    assert files_in("run") == before


def test_loading_refuses_an_edit_that_changes_the_answers(data, monkeypatch):
    fit(data, "run", "finetune", "--data.first_tasks=1")
    assert len(Method.load_from_checkpoint("run/last.ckpt").history) == 1
    monkeypatch.setattr(Tiny, "forward", lambda self, x: -nn.Sequential.forward(self, x))
    with pytest.raises(CllightError, match="has changed the answers of run/last"):
        Method.load_from_checkpoint("run/last.ckpt")


def test_a_checkpoint_cannot_name_any_function():
    content = torch.frombuffer(bytearray(pickle.dumps(os.getcwd)), dtype=torch.uint8)
    with pytest.raises(CllightError, match="getcwd, which a checkpoint may not"):
        unpack({"pickle": content, "tensors": []}, {}, torch.device("cpu"), home=__name__)
