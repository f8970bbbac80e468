"""Every space against its dense formula."""

import numpy as np
import oracle
import pytest
import torch
from numpy.testing import assert_allclose

from cllight.autograd.layers import Layer
from cllight.callbacks.representations import Sampling
from cllight.linalg import compress, principal_directions
from cllight.memory.class_groups import ClassGroups
from cllight.memory.features import FeatureMemory, LayerMemory, RowSpan, leading_basis
from cllight.memory.output_gradients import OutputGradients
from cllight.ntk.jacobian import Block
from cllight.spaces import GPCNS, GPM, SGP, LossSensitive, TrustRegion
from cllight.spaces.gpcns import truncate
from cllight.spaces.null_space import null_space_projector, occupied_basis
from cllight.spaces.owm import absorb
from cllight.spaces.projector import product_projector, scaled_projector

pytestmark = pytest.mark.usefixtures("float64")
SHAPES = pytest.mark.parametrize(("width", "count"), [(30, 12), (16, 200)])
SEEDS = pytest.mark.parametrize("seed", range(3))


def matrices(seed, width, count, tasks=4):
    """Representation matrices with decaying spectra and a part in common."""
    random = np.random.default_rng(seed)
    common = random.normal(size=(width, width))
    decay = 0.7 ** np.arange(width)[:, None]
    return [
        (common + random.normal(size=(width, width))) @ (decay * random.normal(size=(width, count)))
        for _ in range(tasks)
    ]


def rows(matrix):
    return torch.from_numpy(matrix.T.copy())


def assert_projects_as(space, basis, scales=None):
    identity = np.eye(len(basis))
    expected = identity - basis @ np.diag(np.ones(basis.shape[1]) if scales is None else scales) @ basis.T
    assert space.basis.shape == basis.shape
    assert_allclose(scaled_projector(*space)(torch.from_numpy(identity)), expected, atol=1e-8)


@SHAPES
@SEEDS
def test_gpm_and_sgp(seed, width, count):
    memory, basis, importance = LayerMemory(width), np.zeros((width, 0)), np.zeros(0)
    for task, matrix in enumerate(matrices(seed, width, count)):
        memory.features.extend(rows(matrix), 0.9 + 0.02 * task, "residual")
        basis, importance = oracle.sgp_update(basis, importance, matrix, 0.9 + 0.02 * task, alpha=2)
        assert_projects_as(GPM()(memory, task + 1), basis)
        assert_projects_as(SGP(alpha=2)(memory, task + 1), basis, importance)


@SHAPES
@SEEDS
def test_joint_selection_and_loss_sensitive_scales(seed, width, count):
    memory, basis, past = LayerMemory(width), np.zeros((width, 0)), []
    for task, matrix in enumerate(matrices(seed, width, count)):
        fisher = np.random.default_rng(task).uniform(size=(7, width))
        memory.features.extend(rows(matrix), 0.9, "joint")
        memory.features.add_sensitivity(torch.from_numpy(fisher.sum(0)))
        basis, own = oracle.joint_update(basis, matrix, 0.9)
        past.append((own, fisher))
        found = memory.features.task_basis(task).numpy()
        assert_allclose(found @ found.T, own @ own.T, atol=1e-8)
        # Eq. 6, where every row of the layer moves along the projected vector.
        weights = [sum((fisher * (own @ own.T @ column) ** 2).sum() for own, fisher in past) for column in basis.T]
        assert_projects_as(LossSensitive(alpha=3)(memory, task + 1), basis, oracle.f_alpha(np.array(weights), 3))
    assert_projects_as(LossSensitive(alpha=float("inf"))(memory, 4), basis)


@pytest.mark.parametrize("features", ["none", "own", "shared"])
@SEEDS
def test_gpcns(seed, features):
    width, threshold = 30, 0.9
    memory, stack, gradient_bases, own_bases, shared = LayerMemory(width), [], [], [], np.zeros((width, 0))
    memory.threshold.fill_(threshold)
    for task, (matrix, gradient) in enumerate(
        zip(matrices(seed, width, 12), matrices(seed + 9, width, 5), strict=True)
    ):
        memory.gradients.add(rows(gradient))
        memory.gradient_basis = truncate(memory.gradients.rows, threshold)[1]
        memory.gradient_bases.add(memory.gradient_basis.T)
        memory.own_bases.add(leading_basis(rows(matrix), threshold).T)
        memory.features.extend(rows(matrix), threshold, "joint")
        stack.append(gradient)
        gradient_bases.append(oracle.linear_rule(np.hstack(stack), threshold)[0])
        own_bases.append(oracle.leading(matrix, threshold))
        shared = oracle.joint_update(shared, matrix, threshold)[0]
        z = {"none": gradient_bases, "own": [gradient_bases[-1], *own_bases], "shared": [gradient_bases[-1], shared]}
        basis, values = oracle.linear_rule(np.hstack(z[features]), threshold, 2 if features == "shared" and task else 1)
        found = GPCNS(features, alpha=1.5)(memory, task + 1)
        if task == 0 and features == "none":
            assert_projects_as(found, gradient_bases[0])
        else:
            assert_projects_as(found, basis, oracle.f_alpha(values, 1.5) if task else None)


def test_trust_region_takes_the_two_largest_overlaps_above_a_half():
    memory = FeatureMemory(30)
    for matrix in matrices(0, 30, 12, tasks=5):
        memory.extend(rows(matrix), 0.9, "joint")
    sizes = set()
    for gradient in [*matrices(0, 30, 6, tasks=8), *matrices(1, 30, 6, tasks=8)]:
        overlaps = np.array([np.linalg.norm(gradient.T @ memory.task_basis(task).numpy()) for task in range(5)])
        expected = [task for task in np.argsort(-overlaps)[:2] if overlaps[task] / np.linalg.norm(gradient) > 0.5]
        assert TrustRegion().select(rows(gradient), memory) == expected
        sizes.add(len(expected))
    assert sizes >= {0, 2}


@SEEDS
def test_cgp_groups(seed):
    width, threshold, random = 24, 0.95, np.random.default_rng(seed)
    classes, kinds = matrices(seed, width, 15, tasks=9), [0, 0, 1, 0, 2, 1, 3, 0, 2]
    prototypes = [np.eye(width)[kind] + 0.05 * random.normal(size=width) for kind in kinds]
    memory, bases, group_of = ClassGroups(), [], []
    for new, matrix in enumerate(classes):
        first_task = [rows(each) for each in classes[:new]] if new < 3 else None
        memory.add_class(rows(matrix), torch.from_numpy(prototypes[new]), threshold, 0.7, first_task)
        similar = [old for old in range(new) if kinds[old] == kinds[new]]
        if not similar:
            union = oracle.leading(np.hstack(bases), 1 - 1e-12) if bases else np.zeros((width, 0))
            bases.append(oracle.gpm_update(union, matrix, threshold)[0][:, union.shape[1] :])
        for old in similar:
            basis = bases[group_of[old]]
            if first_task is not None:
                bases[group_of[old]] = oracle.leading(np.hstack([matrix, classes[old]]), threshold)
                continue
            left, values = oracle.residual_svd(basis, matrix)
            count = len(oracle.gpm_update(basis, matrix, threshold)[1])
            top = np.argsort(-np.concatenate([((basis.T @ matrix) ** 2).sum(1), values**2]))[:count]
            bases[group_of[old]] = np.hstack([basis, left[:, top[top >= basis.shape[1]] - basis.shape[1]]])
        group_of.append(group_of[similar[-1]] if similar else len(bases) - 1)
    expected = np.linalg.multi_dot([np.eye(width) - basis @ basis.T for basis in bases])
    assert memory.group_of.tolist() == group_of
    assert_allclose(product_projector(memory.bases)(torch.eye(width)), expected, atol=1e-8)


def test_owm_block_update_equals_one_update_a_patch():
    found, expected = torch.eye(10), np.eye(10)
    for alpha, count in ((1.0, 1), (0.1, 300), (1e-3, 4)):
        patches = torch.randn(count, 10)
        absorb(found, patches, torch.tensor(alpha))
        for x in patches.numpy():
            k = expected @ x
            expected -= np.outer(k, k) / (alpha + x @ k)
    assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("count", [3, 100])
def test_null_space(count):
    span, covariance = RowSpan(12), np.zeros((12, 12))
    for matrix in matrices(0, 12, count, tasks=2):
        span.add(rows(matrix))
        covariance += matrix @ matrix.T
    values, vectors = np.linalg.eigh(covariance)
    null = vectors[:, values <= 10 * max(values[0], 1e-9 * values[-1])]
    expected = null @ null.T / np.linalg.norm(null @ null.T)
    assert_allclose(null_space_projector(occupied_basis(span.rows, 10))(torch.eye(12)), expected, atol=1e-8)


@pytest.mark.parametrize("selection", ["residual", "joint"])
@pytest.mark.parametrize("width", [40, 400])
def test_float32_bases_stay_orthonormal_over_100_tasks(selection, width):
    memory, sampling = FeatureMemory(width).float(), Sampling(125, None, 0.97, 0.003)
    for task in range(100):
        memory.extend(
            (torch.randn(60, 3) @ torch.randn(3, width) + 5).relu().float(), sampling.threshold_for(task), selection
        )
    rank = memory.basis.shape[1]
    assert width / 2 < rank <= width
    assert_allclose(memory.basis.T @ memory.basis, np.eye(rank), atol=2e-6)
    assert sampling.threshold_for(99) == 0.999


def test_empty_and_full_bases():
    memory, x = LayerMemory(5), torch.randn(3, 5)
    memory.features.extend(torch.zeros(9, 5), 0.97, "joint")
    memory.features.add_sensitivity(torch.ones(5))
    for space in (GPM(), SGP(), LossSensitive()):
        assert torch.equal(scaled_projector(*space(memory, 1))(x), x)
    for _ in range(2):
        memory.features.extend(torch.randn(50, 5), 1.0, "joint")
    assert memory.features.basis.shape == (5, 5)
    assert not scaled_projector(*GPM()(memory, 3))(x).any()


@pytest.mark.parametrize("seed", range(20))
def test_directions_rebuild_any_matrix_of_any_rank(seed):
    count, width, rank = np.random.default_rng(seed).integers(1, 15, 3)
    matrix = torch.randn(count, rank) @ torch.randn(rank, width) * 10.0 ** (seed - 10)
    energy, directions = principal_directions(matrix)
    assert len(energy) == min(count, width, rank)
    assert_allclose(directions.T @ directions, np.eye(len(energy)), atol=1e-7)
    assert_allclose(compress(matrix).T @ compress(matrix), matrix.T @ matrix, atol=1e-10 * float(energy[0]))


@SEEDS
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 2e-3)])
@pytest.mark.parametrize("rank", [3, 9, 30])
def test_ogd_projects_off_gradients_that_repeat_each_other(seed, dtype, tolerance, rank):
    torch.manual_seed(seed)
    layer, memory = Layer("layer", torch.zeros(4, 30, dtype=dtype), None), OutputGradients().to(dtype)
    memory.layers, span, rows = [layer], torch.randn(rank, 30), []
    for _ in range(8):
        deltas, inputs = torch.randn(10, 1, 4), torch.randn(10, rank) @ span
        rows.append((deltas.mT * inputs[:, None]).flatten(1))
        memory.add([Block(layer, deltas.to(dtype), inputs.to(dtype))])
    jacobian, gradient = torch.cat(rows), torch.randn(120)
    expected = gradient - torch.linalg.pinv(jacobian, rtol=1e-10) @ (jacobian @ gradient)
    (found,) = memory.project([gradient.view(4, 30).to(dtype)])
    assert len(memory) == 80 and len(memory.whitening) == min(80, 4 * rank)
    assert_allclose(found.flatten(), expected, atol=tolerance)
