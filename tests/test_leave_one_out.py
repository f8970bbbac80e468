"""The shortcuts for leaving an example out, against heads that are fitted again without it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge

from cllight.data.sample import choose_evenly
from cllight.learner.calibration import calibrated_scale
from cllight.methods.closed_form.leave_one_out import class_means_left_out, ridge_left_out


def problem(seed):
    """Unequal classes, with more features than examples for some seeds and fewer for others."""
    random = np.random.default_rng(seed)
    counts = random.integers(2, 9, random.integers(2, 6))
    y = np.repeat(np.arange(len(counts)), counts)
    width = random.choice([3, 60])
    return random.normal(size=(len(counts), width))[y] + random.normal(size=(len(y), width)), y, counts


def without(x, y, row):
    """The mean of the rest of its class takes the example's place."""
    changed = x.copy()
    changed[row] = np.delete(x, row, 0)[np.delete(y, row) == y[row]].mean(0)
    return changed


def class_means(x, y):
    return np.stack([x[y == label].mean(0) for label in range(y.max() + 1)])


def with_constant(x):
    return F.pad(torch.from_numpy(x), (0, 1), value=1.0)


@pytest.mark.parametrize("seed", range(6))
def test_ridge(seed):
    x, y, counts = problem(seed)
    weights, targets, penalty = 1 / counts[y], np.eye(len(counts))[y], 10.0 ** (seed - 3)
    features = with_constant(x)
    second = features.T @ (features * torch.from_numpy(weights)[:, None])
    second.diagonal()[:-1] += penalty
    factor = torch.linalg.cholesky(second, upper=True)
    scores = ridge_left_out(factor, with_constant(class_means(x, y)), torch.from_numpy(counts))
    expected = [Ridge(penalty).fit(without(x, y, row), targets, weights).predict(x[[row]])[0] for row in range(len(y))]
    np.testing.assert_allclose(scores(features, torch.from_numpy(y)), expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_class_means(seed):
    x, y, counts = problem(seed)

    def variance(x):
        return (1 / counts[y]) @ (x - class_means(x, y)[y]) ** 2 / len(counts)

    parts = map(torch.from_numpy, (class_means(x, y), variance(x), counts))
    found = class_means_left_out(*parts, lambda variance: variance + 0.1)(with_constant(x), torch.from_numpy(y))
    for row, scores in enumerate(found.numpy()):
        rest = without(x, y, row)
        distances = ((x[row] - class_means(rest, y)) ** 2 / (variance(rest) + 0.1)).sum(1)
        distances[y[row]] *= 1 - 1 / counts[y[row]] ** 2
        np.testing.assert_allclose(scores - scores[0], (distances[0] - distances) / 2, atol=1e-9)


def test_the_nearest_mean_of_pure_noise_scores_chance():
    """Left uncorrected, the noisier mean of the example's own class would make it 0."""
    x, y = torch.randn(600, 400).double(), torch.arange(600) % 200
    accuracies = []
    for classes in torch.arange(200).view(-1, 4):
        own = torch.isin(y, classes)
        rows, labels = x[own].numpy(), y[own] % 4
        means = torch.from_numpy(class_means(rows, labels.numpy()))
        scores = class_means_left_out(means, torch.ones(400).double(), torch.full((4,), 3), torch.ones_like)
        accuracies.append((scores(with_constant(rows), labels).argmax(1) == labels).double().mean())
    assert torch.stack(accuracies).mean() == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize("size", [1e-6, 1.0, 1e12])
def test_the_scale_recovers_a_known_temperature(size):
    true = 2 * torch.randn(20_000, 5)
    labels = torch.multinomial(true.softmax(1), 1)[:, 0]
    assert calibrated_scale(true * size, labels) * size == pytest.approx(1, rel=0.05)


def test_a_few_right_answers_do_not_prove_certainty():
    logits, labels = torch.eye(2).repeat(2, 1), torch.tensor([0, 1, 0, 1])
    assert (calibrated_scale(logits, labels) * logits).softmax(1).max() == pytest.approx(0.9, abs=1e-4)
    wrong = calibrated_scale(logits, 1 - labels) * logits
    assert wrong.softmax(1).max() < 0.51 and torch.equal(wrong.softmax(1).argmax(1), labels)


@pytest.mark.parametrize("seed", range(5))
def test_a_choice_among_each_calls_choices_is_that_of_one_call(seed):
    torch.manual_seed(seed)
    labels, keys, calls = torch.randint(5, (200,)), torch.randperm(200) - 100, torch.randint(4, (200,))
    kept = torch.cat(
        [
            (calls == call).nonzero()[choose_evenly(labels[calls == call], keys[calls == call], 6), 0]
            for call in range(4)
        ]
    )
    found, expected = (
        keys[kept][choose_evenly(labels[kept], keys[kept], 6, 23)],
        keys[choose_evenly(labels, keys, 6, 23)],
    )
    assert len(found) == 23 and sorted(found.tolist()) == sorted(expected.tolist())
