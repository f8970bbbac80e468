"""The heads that keep a Gaussian for each class, against their formulas in NumPy."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import QUIET, fit, write_classes

import cllight
from cllight.errors import CllightError
from cllight.learner import corrections
from cllight.learner.learner_fit import open_learner
from cllight.learner.store import LearnerFolder
from cllight.memory import ClassMap
from cllight.memory.gaussians import ClassGaussians
from cllight.methods import FeCAM

EXACT = "--trainer.precision=64-true"


def test_gaussians_are_those_of_the_examples_that_are_left(float64):
    features, labels = 5 + torch.randn(40, 3), torch.arange(40) % 4
    gaussians = ClassGaussians(4, 3)
    for part, sign in ((slice(0, 4), 1), (slice(4, 40), 1), (slice(0, 12), -1)):
        for label in range(4):
            gaussians.add(label, features[part][labels[part] == label], sign)
    gaussians.reindex_classes(ClassMap([[3], [], [0, 2]], 4))
    assert gaussians.counts.tolist() == [7, 0, 14] and not gaussians.scatters[1].any()
    for label, old in ((0, [3]), (2, [0, 2])):
        left = features[12:][np.isin(labels[12:], old)].numpy()
        np.testing.assert_allclose(gaussians[label].mean, left.mean(0))
        np.testing.assert_allclose(gaussians[label].covariance, np.cov(left.T))


def unit_features(method, x):
    with torch.no_grad(), method.inference(0):
        features = method.features(x).numpy()
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def fecam_distances(x, examples, on_diagonal=1.0, elsewhere=0.0):
    offsets, eye = x - examples.mean(0), np.eye(x.shape[1])
    if len(examples) == 1:
        return (1 + 1 / on_diagonal) * (offsets**2).sum(1)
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
        scores, left_out = method(train.x), method.left_out_logits()(train)
    scale = method.chosen["score_scale"]
    np.testing.assert_allclose(scores[:, :4], -scale * expected, rtol=1e-9)
    assert (scores[:, 4:] < scores[:, :4].amin()).all()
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
