"""The heads that keep a Gaussian for each class, against their formulas in float64."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from dense_vit import EPOCHS, RATE, descend, features, recorded, scores
from support import QUIET, fit, write_classes

import cllight
from cllight.errors import CllightError
from cllight.learner import corrections
from cllight.learner.learner_fit import open_learner
from cllight.learner.store import LearnerFolder
from cllight.memory import ClassMap
from cllight.memory.gaussians import ClassGaussians
from cllight.methods import FeCAM
from cllight.methods.adapters import SLCA

EXACT = "--trainer.precision=64-true"


def test_gaussians_are_those_of_the_examples_that_are_left(float64):
    x, labels = 5 + torch.randn(40, 3), torch.arange(40) % 4
    gaussians = ClassGaussians(4, 3)
    for part, sign in ((slice(0, 4), 1), (slice(4, 40), 1), (slice(0, 12), -1)):
        gaussians.add(x[part], labels[part], sign)
    gaussians.reindex_classes(ClassMap([[3], [], [0, 2]], 4))
    assert gaussians.counts.tolist() == [7, 0, 14] and not gaussians.scatters[1].any()
    for label, old in ((0, [3]), (2, [0, 2])):
        left = x[12:][np.isin(labels[12:], old)].numpy()
        np.testing.assert_allclose(gaussians[label].mean, left.mean(0))
        np.testing.assert_allclose(gaussians[label].covariance, np.cov(left.T))


def unit_features(method, x):
    with torch.no_grad(), method.inference(0):
        return F.normalize(method.features(x)).numpy()


def fecam_distances(x, examples, on_diagonal=1.0, elsewhere=0.0):
    offsets, eye = x - examples.mean(0), np.eye(x.shape[1])
    if len(examples) == 1:
        return np.sqrt(1 + 1 / on_diagonal) * (offsets**2).sum(1)
    covariance = np.cov(examples.T)
    shrunk = covariance + on_diagonal * covariance[eye == 1].mean() * eye
    shrunk += elsewhere * covariance[eye == 0].mean() * (1 - eye)
    correlation = shrunk / np.sqrt(np.outer(shrunk.diagonal(), shrunk.diagonal()))
    return np.einsum("ni,ij,nj->n", offsets, np.linalg.inv(correlation), offsets)


@pytest.mark.parametrize(("shrinkage", "images"), [((1.0, 0.0), 2), ((10.0, 7.0), 15)])
def test_fecam_scores_and_leaves_out_by_its_formula(data, shrinkage, images):
    options = [f"--model.diagonal_shrinkage={shrinkage[0]}", f"--model.off_diagonal_shrinkage={shrinkage[1]}"]
    options += [f"--data.train_per_class={images}", "--data.validation=0", "--data.first_tasks=2", EXACT]
    method = fit(data, "run", "fecam", *options, scenario="class")
    train = method.stream.tasks[0].train[:].join(method.stream.tasks[1].train[:])
    x, y = unit_features(method, train.x), train.y.numpy()
    expected = np.stack([fecam_distances(x, x[y == label], *shrinkage) for label in range(4)], 1)
    with torch.no_grad(), method.inference(0):
        found, left_out = method(train.x), method.left_out_logits()(train)
    scale = method.chosen["score_scale"]
    np.testing.assert_allclose(found[:, :4], -scale * expected, rtol=1e-9)
    assert (found[:, 4:] < found[:, :4].amin()).all()
    for row, label in enumerate(y):
        rest = x[(y == label) & (np.arange(len(y)) != row)]
        expected[row, label] = fecam_distances(x[row : row + 1], rest, *shrinkage)[0]
    np.testing.assert_allclose(left_out[:, :4], -scale * expected, rtol=1e-9)


def test_a_fecam_learner_is_exact_when_classes_have_one_image_recur_merge_and_go():
    options = ["-c", "configs/methods/fecam.yaml", "--model.network=torch.nn.Flatten", "--data.image_size=3", EXACT]
    cllight.learn("run", write_classes("first", {"ant": 1, "bee": 4, "cat": 1, "dog": 3}), *options, *QUIET)
    cllight.learn("run", write_classes("second", {"ant": 3, "elk": 3, "fox": 2}, start=10), *QUIET)
    corrections.rename(LearnerFolder(Path("run")), "elk", "bee", merge=True)
    corrections.forget(LearnerFolder(Path("run")), ["first/bee/0.png", "second/fox/10.png"], ["dog"], [])
    method = open_learner("run").restored
    assert (method.stream.classes, method.counts.tolist()) == (["ant", "bee", "cat", "fox"], [4, 6, 1, 1])
    kept, noise = method.stream.sample.examples[:], torch.randint(256, (5, 3, 3, 3)).byte()
    x, examples = unit_features(method, noise), unit_features(method, kept.x)
    expected = np.stack([fecam_distances(x, examples[kept.y == label]) for label in range(4)], 1)
    np.testing.assert_allclose(method(noise), -expected, rtol=1e-9)


@pytest.mark.parametrize("settings", [{"diagonal_shrinkage": 0}, {"off_diagonal_shrinkage": 2}])
def test_fecam_refuses_a_shrinkage_that_may_leave_no_inverse(settings):
    with pytest.raises(CllightError, match="shrinkage must be"):
        FeCAM(**settings)


def aligned(heads, examples, draws, epochs):
    """``examples`` has the features of each class so far."""
    heads, steps = [[tensor.clone() for tensor in head] for head in heads], []
    torch.manual_seed(0)
    for epoch in range(epochs):
        drawn = []
        for label, x in enumerate(examples):
            root = torch.linalg.cholesky(x.T.cov() + 1e-4 * torch.eye(x.shape[1]).double())
            mean = (0.9 + 0.1 * (label // 2 + 1) / len(heads)) * x.mean(0)
            drawn.append(mean + torch.randn(draws, len(mean), dtype=torch.float64) @ root.T)
        x, y = torch.cat(drawn), torch.arange(len(examples)).repeat_interleave(draws)
        rate = 0.01 * (1 + np.cos(np.pi * epoch / epochs)) / 2
        steps += [(rate, x[rows], y[rows]) for rows in torch.randperm(len(x)).split(draws)]

    def loss(x, y):
        length = sum(F.linear(x, *head).norm(dim=1, keepdim=True) for head in heads) / len(heads)
        return F.cross_entropy(scores(x, heads) / (0.1 * length), y)

    descend(loss, [tensor for head in heads for tensor in head], steps, momentum=0.9, decay=5e-4)
    return heads


@pytest.mark.parametrize("scenario", ["class", "task"])
def test_slca_learns_slowly_and_aligns_a_copy_of_a_shared_head(data, scenario, monkeypatch):
    align = SLCA._align
    monkeypatch.setattr(SLCA, "_align", lambda method: (torch.manual_seed(0), align(method)))
    run = recorded(data, "slca", "--model.draws=8", "--model.alignment_epochs=3", scenario=scenario)
    weights, heads, examples = run.pretrained, run.heads(), []
    slow = [value for name, value in weights.items() if name.startswith(("blocks.1", "blocks.2", "norm"))]

    def loss(batch, task):
        return F.cross_entropy(F.linear(features(weights, batch.x), *heads[task]), batch.y - 2 * task)

    for task, batch in enumerate(run.batches):
        shares = [1, 1] + [0.01] * len(slow)
        descend(loss, heads[task] + slow, [(RATE, batch, task)] * EPOCHS, shares, momentum=0.9, decay=5e-4)
        examples += [features(weights, batch.x[batch.y == label]) for label in batch.y.unique()]
        answering = heads[: task + 1]
        if task and scenario == "class":
            answering = aligned(answering, examples, draws=8, epochs=3)
        torch.testing.assert_close(run.scores[task][:, : 2 * task + 2], scores(features(weights, run.probe), answering))
