"""Batch norm where one set of statistics serves every task."""

import pytest
import torch
from support import fit, results
from torch import nn

from cllight.callbacks.base import TaskCallback
from cllight.engine.statistics import measure_at_task_end
from cllight.runs.fit import Fit


class Normalised(nn.Sequential):
    def __init__(self, dropout: float = 0.0):
        first = nn.Flatten(), nn.LazyLinear(64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(dropout)
        super().__init__(*first, nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU())


@pytest.mark.parametrize(("method", "scenario"), [("finetune", "class"), ("joint", "class"), ("joint", "task")])
def test_stored_statistics_are_those_without_dropout(data, method, scenario):
    trained = fit(
        data, "run", method, "--model.network.dropout", 0.7, network="test_statistics.Normalised", scenario=scenario
    )
    tasks = trained.stream.tasks[0 if method == "joint" else -1 :]
    _, first, norm, _, _, second, last, _ = trained.net.body.double()
    x = torch.cat([task.train[:].x for task in tasks]).double().flatten(1) / 255
    with torch.no_grad():
        hidden = first(x)
        hidden = (hidden - hidden.mean(0)) / (hidden.var(0, correction=0) + norm.eps).sqrt()
        hidden = second((hidden * norm.weight + norm.bias).relu())
    torch.testing.assert_close(last.running_mean, hidden.mean(0), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(last.running_var, hidden.var(0), rtol=1e-4, atol=1e-5)


class ValidationLosses(TaskCallback):
    def __init__(self):
        self.losses = []

    def on_epoch_recorded(self, method, metrics):
        self.losses.append(metrics["validation/loss"])


@pytest.mark.parametrize("scenario", ["class", "task"])
@pytest.mark.parametrize("method", ["finetune", "joint", "sgp"])
def test_the_best_epoch_is_chosen_on_the_statistics_that_the_network_keeps(data, method, scenario):
    options = "--model.network.dropout=0.7", "--model.schedule=plateau", "--model.epochs=4", "--data.first_tasks=1"
    recorder = "--trainer.callbacks=test_statistics.ValidationLosses"
    trained = fit(data, "run", method, *options, recorder, network="test_statistics.Normalised", scenario=scenario)
    losses = next(each.losses for each in trained.trainer.callbacks if isinstance(each, ValidationLosses))
    assert min(losses) == pytest.approx(trained.evaluate(0, trained.stream.tasks[0].validation)[0], rel=1e-4)


class SameAfterValidation(TaskCallback):
    checked = 0

    def on_train_batch_end(self, trainer, method, *_):
        self.before = {name: value.clone() for name, value in method.net.state_dict().items()}

    def on_epoch_recorded(self, method, metrics):
        torch.testing.assert_close(method.net.state_dict(), self.before, rtol=0, atol=0)
        self.checked += "validation/loss" in metrics


def test_validation_leaves_the_network_as_it_was(data):
    options = "--model.network.dropout=0.5", "--trainer.callbacks=test_statistics.SameAfterValidation"
    trained = fit(data, "run", "finetune", *options, network="test_statistics.Normalised")
    assert trained.trainer.callbacks[0].checked == 6


def test_stored_statistics_draw_on_the_whole_memory(data):
    trained = fit(data, "run", "er", "--model.network.dropout", 0.5, network="test_statistics.Normalised")
    new, norm = trained.task.train[:], trained.net.body[2]
    dark = new._replace(original=torch.zeros_like(new.x))
    bright = new._replace(original=torch.full_like(new.x, 255))
    trained.reservoir.keep(torch.arange(0))
    for batch in [dark] + [bright] * 999:
        trained.reservoir.add(batch)
    with torch.no_grad():
        measure_at_task_end(trained)
        expected = trained.net.body[1](torch.cat([new.x, bright.original]).flatten(1) / 255).mean(0)
    torch.testing.assert_close(norm.running_mean, expected, rtol=0, atol=0.05)


@pytest.mark.parametrize("dropout", [0, 0.5])
@pytest.mark.parametrize("method", ["lwf_probes", "spectral", "er"])
def test_old_and_new_classes_are_both_known_at_test_time(method, dropout):
    Fit(
        [
            *("-c", "configs/benchmarks/split_digits.yaml", "-c", f"configs/methods/{method}.yaml"),
            *("--model.network=test_statistics.Normalised", f"--model.network.dropout={dropout}"),
            *("--data.first_tasks=2", "--trainer.default_root_dir=run", "--trainer.logger=false"),
        ]
    ).run()
    assert min(results("run")["matrix"][-1]) > 85, results("run")["matrix"]
