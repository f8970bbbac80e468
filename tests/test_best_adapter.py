"""best_adapter, against its formulas in float64."""

import numpy as np
import pytest
import torch
from support import SMALL_BACKBONE, SMALL_VIT, fit, results

from cllight.errors import CllightError
from cllight.heads.choosing import Judge
from cllight.heads.sums import Sums
from cllight.heads.tally import Tally
from cllight.heads.whitened import Spread, usual_settings
from cllight.memory import ClassMap, reindex_classes
from cllight.spaces.projector import soft_projector

BACKBONE = {"network": "cllight.networks.Backbone", "scenario": "class"}
SMALL = [*SMALL_VIT, "--model.blocks=2", "--model.rank=3"]


def oracle_projector(moment, strength):
    energies, directions = np.linalg.eigh(moment.double().numpy())
    return torch.from_numpy(directions / (1 + strength * energies / energies.mean()) @ directions.T)


def oracle_scores(asked, x, y, widths, chosen):
    """The whitened head of these examples."""
    means = torch.stack([x[y == label].mean(0) for label in y.unique()])
    residuals = x - means[y]
    variances = [part.var(0, correction=0).mean() for part in x.split(widths, 1)]
    penalties = torch.tensor(
        [chosen["regularisation"] * v / w for v, w in zip(variances, chosen["weights"], strict=True)]
    )
    covariance = residuals.T @ residuals / (len(x) - len(means))
    inverse = (covariance + penalties.repeat_interleave(torch.tensor(widths)).diag()).inverse()
    asked, means, excess = asked - means.mean(0), means - means.mean(0), 1 + chosen["correction"] / y.bincount()
    asked_squares, mean_squares = ((rows @ inverse * rows).sum(1) for rows in (asked, means))
    if chosen["kind"] == "linear":
        return asked @ inverse @ means.T - mean_squares / (2 * excess)
    return asked @ inverse @ means.T * (excess / mean_squares / asked_squares[:, None]).sqrt()


def training_features(method, task):
    batch = method.stream.tasks[task].train[:]
    with torch.no_grad(), method.inference(task):
        return method.features(batch.x), batch.y


def test_the_projector_shrinks_each_direction_by_its_energy():
    rows = torch.randn(5, 8, generator=torch.Generator().manual_seed(0))
    moment = rows.T @ rows
    torch.testing.assert_close(soft_projector(moment, 30), oracle_projector(moment, 30).float())


def test_moments_projected_steps_and_the_head_follow_their_formulas(data):
    options = (*SMALL, "--trainer.precision=64-true")
    first = fit(data, "run", "best_adapter", *options, "--data.first_tasks=1", **BACKBONE)
    inputs = []
    for branch in first.lora.branches:
        branch.register_forward_pre_hook(lambda _, given: inputs.append(given[0].flatten(0, 1)))
    first.backbone.pretrained.fast = first.backbone.fast = False  # so that the last block computes every token
    old = training_features(first, 0)
    torch.testing.assert_close(list(first.moments), [rows.T @ rows for rows in inputs])

    second = fit(data, "run", "best_adapter", *options, "--data.first_tasks=2", **BACKBONE)
    x, y = map(torch.cat, zip(old, training_features(second, 1), strict=True))
    chosen = results("run")["tasks"][1]
    expected = chosen["score_scale"] * oracle_scores(x, x, y, second.widths, chosen)
    torch.testing.assert_close(second.net.head(x)[:, :4], expected, rtol=1e-5, atol=1e-5)
    assert second.net.head(x).argmax(1).max() < 4 and not results("run")["notes"]

    # Undoing the projector leaves a down matrix of the size that torch draws, plus at most a few of Adam's steps.
    for branch, moment in zip(second.lora.branches, first.moments, strict=True):
        unprojected = branch.merged_down[0, 3:] @ oracle_projector(moment, 30).inverse()
        assert 0.1 < unprojected.abs().max() < len(moment) ** -0.5 + 0.02
        assert branch.merged_up[0, :, 3:].any()

    reindex_classes(second, ClassMap([[0, 2], [1], [3], [4], [5], []], 6))
    with torch.no_grad():
        second.solve_again()
    merged = oracle_scores(x, x, torch.tensor([0, 1, 0, 2])[y], second.widths, chosen)
    torch.testing.assert_close(second.net.head(x)[:, :3], chosen["score_scale"] * merged, rtol=1e-5, atol=1e-5)


def test_a_lone_class_is_learnt_without_steps(data):
    fit(data, "run", "best_adapter", *SMALL, "--data.task_sizes=[1,4,1]", **BACKBONE)
    assert [task["steps"] > 0 for task in results("run")["tasks"]] == [False, True, False]
    assert results("run")["matrix"][-1][-1] > 60
    assert "trains no adapter" in results("run")["notes"][0]


def test_a_convolutional_backbone_needs_its_layers_named(data):
    options = (*SMALL_BACKBONE, "--model.blocks=1", "--data.first_tasks=2")
    with pytest.raises(CllightError, match=r"no layer named attn\.qkv"):
        fit(data, "refused", "best_adapter", *options, **BACKBONE)
    method = fit(data, "run", "best_adapter", *options, "--model.layers=null", **BACKBONE)
    assert len(method.projection.projectors) == len(method.lora.branches) and results("run")["acc"] > 60


def test_the_tally_sums_left_out_losses_so_that_a_small_task_cannot_overrule_a_large_one():
    random = torch.Generator().manual_seed(0)

    def task(classes, count, telling):
        """Only one of the two groups of features tells the classes apart."""
        labels, x = torch.tensor(classes).repeat(count), torch.randn(len(classes) * count, 2, 30, generator=random)
        x[:, telling] += 0.5 * torch.randn(10, 30, generator=random)[labels]
        return x.flatten(1).double(), labels

    tally, sums, expected = Tally([30, 30]), Sums.zeros(60, 8), 0
    for (x, labels), classes in ((task(range(8), 12, telling=1), 8), (task([8], 6, telling=0), 9)):
        sums = sums.reindexed([[old] if old < 8 else [] for old in range(classes)])
        sums.add(x, labels)
        tally.add(sums, x, labels)
        judge = Judge(Spread(sums, [30, 30]), x, labels, torch.arange(classes))
        expected += torch.stack([judge.trial(candidate).losses.sum() for candidate in tally.candidates])
        assert tally.best().weights[1] >= 10
    torch.testing.assert_close(tally.losses, expected)
    assert tally.best().weights == tally.candidates[expected.argmin()].weights
    assert Tally([30, 30]).best() == usual_settings([30, 30])


@pytest.mark.gpu
def test_it_runs_on_a_gpu(data):
    method = fit(data, "run", "best_adapter", *SMALL, "--data.first_tasks=2", "--trainer.accelerator=gpu", **BACKBONE)
    assert method.projection.projectors and results("run")["acc"] > 60
