"""The predictor and its diagnostics, against explicit Jacobians and against real descent."""

import copy

import oracle
import pytest
import timm
import torch
import torch.nn.functional as F
from scipy.linalg import subspace_angles
from support import fit, results, tensors
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from cllight import ntk
from cllight.errors import CllightError
from cllight.memory.modes import Modes
from cllight.networks import Classifier, LeNet
from cllight.ntk import NewTask, Training, predict_drift, predict_sequence
from cllight.ntk.kernels import kronecker_eigenmodes
from cllight.ntk.tangents import Linearisation

pytestmark = pytest.mark.usefixtures("float64")


def frozen_body():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 5).requires_grad_(False), nn.Tanh(), nn.Linear(5, 3))


NETWORKS = {
    "head": (frozen_body, "kronecker"),
    "mlp": (
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(48, 9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 3, bias=False)),
        "layers",
    ),
    "cnn": (
        lambda: nn.Sequential(
            nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4).eval(), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(4, 3)
        ),
        "matrix_free",
    ),
    "vit": (
        lambda: timm.create_model("test_vit", img_size=4, patch_size=2, embed_dim=8, depth=2, num_classes=3),
        "matrix_free",
    ),
}
TRAININGS = [Training(), Training(0.5), Training(0.0, 40, 1e-3), Training(0.5, 7, 2e-3)]


def problem(name, count=8):
    return NETWORKS[name][0](), torch.randn(4, 3, 4, 4), torch.randn(count, 3, 4, 4), torch.arange(count) % 3


def dense(network, probes, x, y, training, parameters=None):
    """Eq. 3, or the steps themselves on the linearised network."""
    network = network.eval()
    old, new = (oracle.jacobian(network, each, parameters) for each in (probes, x))
    outputs, targets = network(x).detach().flatten(), F.one_hot(y, 3).flatten()
    if training.steps is None:
        kernel = new @ new.T + training.ridge * torch.eye(len(new))
        return (-old @ new.T @ torch.linalg.pinv(kernel, rtol=1e-13) @ (outputs - targets)).view(-1, 3)
    change = torch.zeros(new.shape[1])
    for _ in range(training.steps):
        now = outputs + new @ change
        now = now.view(-1, 3).softmax(1).flatten() if training.loss == "cross_entropy" else now
        change = change - training.step_size * (new.T @ (now - targets) + training.ridge * change)
    return (old @ change).view(-1, 3)


def assert_near(found, expected, tolerance=1e-7):
    assert (found - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("training", [*TRAININGS, Training(0.5, 9, 0.01, "cross_entropy")])
@pytest.mark.parametrize("name", NETWORKS)
def test_each_route_is_chosen_and_exact(name, training):
    network, probes, x, y = problem(name)
    before = copy.deepcopy(network.state_dict())
    assert Linearisation(network, x).route == NETWORKS[name][1]
    found = predict_drift(network, probes, x, y, training)
    assert network.training
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert_near(found, dense(network, probes, x, y, training))


@pytest.mark.parametrize("name", ["mlp", "cnn", "vit"])
def test_the_last_layer_kernel(name):
    network, probes, x, y = problem(name)
    head = list((network.head if name == "vit" else network[-1]).parameters())
    assert_near(
        predict_drift(network, probes, x, y, Training(0.1), "last_layer"),
        dense(network, probes, x, y, Training(0.1), head),
    )


@pytest.mark.parametrize("route", ["kronecker", "layers", "matrix_free"])
@pytest.mark.parametrize("training", TRAININGS)
@pytest.mark.parametrize("case", ["one example", "contradicting duplicates", "more examples than features"])
def test_degenerate_tasks(route, training, case):
    network, probes, x, y = problem("head", {"one example": 1, "contradicting duplicates": 4}.get(case, 20))
    x[1:2], probes[1] = x[0], probes[0]
    assert_near(predict_drift(network, probes, x, y, training, route=route), dense(network, probes, x, y, training))


@pytest.mark.parametrize("products", [1, 100])
def test_the_layers_route_with_convolutions_and_with_the_kernel_formed(monkeypatch, products):
    monkeypatch.setattr(ntk.predictor, "PRODUCTS_BEFORE_FORMING", products)
    network, probes, x, y = problem("cnn")
    del network[1]
    assert Linearisation(network, x).route == "layers"
    for training in TRAININGS:
        assert_near(predict_drift(network, probes, x, y, training), dense(network, probes, x, y, training))


def test_float32_networks_and_the_bundled_ones():
    torch.set_default_dtype(torch.float32)
    x, y = torch.randint(256, (6, 3, 8, 8), dtype=torch.uint8), torch.arange(6) % 3
    network = Classifier(LeNet(), x, 3, [0.0], [1.0])
    found = predict_drift(network, x[:2], x[2:], y[2:], Training(1.0), route="matrix_free")
    torch.set_default_dtype(torch.float64)
    assert_near(found, dense(network.double(), x[:2], x[2:], y[2:], Training(1.0)), 1e-3)


@pytest.mark.parametrize("relinearise", [False, True])
@pytest.mark.parametrize("loss", ["squared_error", "cross_entropy"])
@pytest.mark.parametrize("route", ["kronecker", "matrix_free"])
def test_a_sequence_compounds_as_real_descent_does(loss, relinearise, route):
    network, probes, *_ = problem("head")
    tasks = [NewTask(torch.randn(6, 3, 4, 4), torch.tensor(heads * 3), heads) for heads in ([0, 1], [1, 2], [0, 2])]
    drifts = predict_sequence(
        network, probes, tasks, Training(0.3, 25, 0.02, loss), route=route, relinearise=relinearise
    )
    start, optimizer = network(probes).detach(), torch.optim.SGD(network[-1].parameters(), 0.02)
    for (x, y, heads, _), drift in zip(tasks, drifts, strict=True):
        anchors = [(each, each.detach().clone()) for each in network[-1].parameters()]
        for _ in range(25):
            outputs, targets = network(x)[:, heads], F.one_hot(y, 3)[:, heads].double()
            total = (
                (outputs - targets).square().sum() / 2
                if loss == "squared_error"
                else F.cross_entropy(outputs, targets, reduction="sum")
            )
            optimizer.zero_grad()
            (total + 0.15 * sum((each - anchor).square().sum() for each, anchor in anchors)).backward()
            optimizer.step()
        assert_near(drift, network(probes) - start, 1e-9)


def test_refusals():
    network, probes, x, y = problem("cnn")
    for attempt, cause in [
        (lambda: Training(loss="cross_entropy"), "needs steps"),
        (lambda: Training(steps=3), "together"),
        (lambda: predict_drift(network, probes, x, y, Training(0, 5, 100.0)), "diverges"),
        (lambda: predict_drift(network, probes, x, y, route="kronecker"), "does not apply"),
        (lambda: predict_drift(network, probes, x, y[:3]), "do not fit"),
        (lambda: predict_drift(network, probes[:0], x, y), "at least one"),
        (
            lambda: predict_drift(
                nn.Sequential(network, nn.ReLU(inplace=True), nn.Softmax(1)), probes, x, y, kernel="last_layer"
            ),
            "ends in",
        ),
    ]:
        with pytest.raises(CllightError, match=cause):
            attempt()


@pytest.mark.parametrize("name", NETWORKS)
def test_diagnostics_against_the_explicit_kernel(name):
    network, probes, x, _ = problem(name)
    old, new = (oracle.jacobian(network.eval(), each) for each in (probes, x))
    values, vectors = torch.linalg.eigh(old @ old.T)
    modes, top, drift = ntk.eigenmodes(network, probes, 6), vectors[:, -6:], torch.randn(4, 3)
    torch.testing.assert_close(modes.spectrum, values.flip(0))
    inside = float((top.T @ drift.flatten()).norm())
    assert ntk.split_drift(drift, modes.vectors) == pytest.approx(
        (inside, (float(drift.norm()) ** 2 - inside**2) ** 0.5)
    )
    assert ntk.energy_by_mode(drift, modes.vectors).sum() == pytest.approx((inside / drift.norm()) ** 2)
    assert ntk.coupling(network, probes, x) == pytest.approx((old @ new.T).norm())
    other = torch.linalg.qr(torch.randn(12, 3)).Q
    expected = torch.tensor(subspace_angles(top, other).copy()).rad2deg().flip(0)
    torch.testing.assert_close(ntk.principal_angles(modes.vectors, other.view(4, 3, 3)), expected)


def test_agreement():
    predicted, realised = torch.tensor([[11.0], [9.0]]), torch.tensor([[9.0], [11.0]])
    expected = {
        "one_minus_cosine": 4 / 202,
        "cosine": 198 / 202,
        "centred_cosine": -1,
        "relative_error": (8 / 202) ** 0.5,
    }
    assert ntk.agreement(predicted, realised) == pytest.approx(expected)
    assert ntk.agreement(torch.zeros(2, 1), realised)["cosine"] == 0


LINEAR = (
    "--model.network.hidden",
    "[]",
    "--trainer.precision",
    "64-true",
    "--data.full_batch",
    True,
    "--model.lr",
    0.01,
)


@pytest.mark.parametrize("objective", ["squared_error", "cross_entropy"])
def test_the_finite_time_form_is_exact_for_a_linear_head_trained_by_fit(data, objective):
    settings = (
        "--model.objective",
        objective,
        "--model.drift_penalty",
        3,
        "--model.epochs",
        20,
        "--model.diagnostics",
        "Diagnostics",
    )
    fit(data, "run", "finetune", *LINEAR, *settings, network="cllight.networks.MLP", scenario="class", logged=True)
    for task in results("run")["tasks"][1:]:
        assert task["prediction"]["last_layer_finite_time"]["relative_error"] < 1e-10
        assert task["prediction"]["last_layer_converged"]["relative_error"] > 1e-3
    tags = EventAccumulator("run").Reload().Tags()
    assert {"predicted_drift", "forgetting_energy", "drift_split", "principal_angles", "coupling"} <= set(
        tags["images"]
    )
    assert "prediction/last_layer_finite_time/centred_cosine" in tags["scalars"]


def test_proposition_1_is_exact_once_training_converges(data):
    settings = (
        "--model.objective",
        "squared_error",
        "--model.drift_penalty",
        500,
        "--model.epochs",
        150,
        "--data.first_tasks",
        2,
    )
    fit(
        data,
        "run",
        "finetune",
        *LINEAR,
        *settings,
        "--model.diagnostics",
        "Diagnostics",
        network="cllight.networks.MLP",
        scenario="class",
    )
    assert results("run")["tasks"][1]["prediction"]["last_layer_converged"]["relative_error"] < 1e-10


def test_diagnostics_leave_training_alone(data):
    fit(data, "plain", "spectral")
    fit(
        data,
        "watched",
        "spectral",
        "--model.diagnostics",
        "Diagnostics",
        "--model.diagnostics.predict",
        "[network]",
        "--model.diagnostics.ridge",
        1,
    )
    torch.testing.assert_close(
        {name: tensors("watched")[name] for name in tensors("plain")}, tensors("plain"), rtol=0, atol=0
    )
    assert results("watched")["state_bytes"] == results("plain")["state_bytes"]


@pytest.mark.parametrize("seed", range(4))
def test_modes_held_whole_and_in_factors_weigh_a_drift_alike(seed):
    torch.manual_seed(seed)
    memory, expected, drifts = Modes(), 0, []
    for task, (probes, k) in enumerate([(3, 4), (5, 7), (2, 1), (4, 12)]):
        features = torch.randn(probes, 6)
        modes = kronecker_eigenmodes(features @ features.T, torch.randperm(5)[:3].tolist(), 5, k)
        memory.add(modes.whole() if task < seed else modes)
        drifts.append(torch.randn(probes, 5))
        expected += (drifts[-1].flatten() @ modes.whole().vectors.flatten(0, 1)).square().mean()
    torch.testing.assert_close(memory.energy()(torch.cat(drifts)), expected)
