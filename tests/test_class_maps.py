"""Adding, removing and merging classes in each memory, against doing so to the examples first."""

import pytest
import torch
from support import METHODS, fit

from cllight.data import Batch
from cllight.errors import CllightError
from cllight.memory import ClassMap, reindex_classes
from cllight.memory.moments import Moments
from cllight.memory.replay import ExampleMemory

pytestmark = pytest.mark.usefixtures("float64")


def random_map(seed, old=6, in_head=()):
    """Each old class goes to one of five new ones, or is removed."""
    targets = torch.randint(-1, 5, (old,), generator=torch.Generator().manual_seed(seed)).tolist()
    sources = [[source for source in range(old) if targets[source] == new] for new in range(5)]
    return ClassMap(sources, old, in_head), torch.tensor(targets)


@pytest.mark.parametrize("seed", range(8))
def test_entries_are_merged_dropped_and_made(seed):
    (classes, targets), values = random_map(seed), torch.randn(3, 6, 2)
    assert torch.equal(classes.labels(torch.arange(6)), targets)
    for how in ("sum", "mean", "amax"):
        columns = [getattr(values[:, old], how)(1) if old else torch.full((3, 2), 7.0) for old in classes.sources]
        torch.testing.assert_close(classes.reduced(values, how, dim=1, new=7), torch.stack(columns, 1))


@pytest.mark.parametrize("seed", range(8))
def test_stored_examples_follow_their_classes(seed):
    (classes, targets), memory = random_map(seed), ExampleMemory()
    x, y, logits = torch.randn(20, 4), torch.randint(6, (20,)), torch.randn(20, 6)
    memory.add(Batch(x, y, y // 2, x), logits)
    memory.reindex_classes(classes)
    kept = targets[y] >= 0
    assert torch.equal(memory.x, x[kept]) and torch.equal(memory.y, targets[y][kept])
    for new, old in enumerate(classes.sources):
        if old:
            assert torch.equal(memory.logits[:, new], logits[kept][:, old].amax(1))
        else:
            assert (memory.logits[:, new] <= logits[kept].amin(1)).all()


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_sums_are_those_of_the_relabelled_examples_with_a_removed_class_s_spread(seed, diagonal):
    (classes, targets), found, expected = random_map(seed), Moments(diagonal), Moments(diagonal)
    features, labels, weights = torch.randn(30, 4), torch.arange(30) % 6, torch.rand(30)
    found.reserve(4, 6)
    found.add(features, labels, weights)
    found.reindex_classes(classes)
    for label in (targets < 0).nonzero()[:, 0]:
        own = labels == label
        features[own] -= weights[own] @ features[own] / weights[own].sum()
    expected.reserve(4, 5)
    expected.add(features, targets[labels], weights)
    torch.testing.assert_close(found.state_dict(), expected.state_dict())


@pytest.mark.parametrize("method", [name for name in METHODS if "gp" not in name and name != "joint"])
def test_no_memory_keeps_an_entry_for_each_old_class(data, method):
    options = ("--data.classes=[0, 1, 2, 3, 4, 5]", "--data.tasks=2", "--model.epochs=1", "--trainer.precision=64-true")
    trained = fit(data, "run", method, *options, network="cllight.networks.MLP", scenario="class")
    in_head = [weight in set(trained.net.head.parameters()) for weight in trained.model.weights]
    reindex_classes(trained, ClassMap([[0, 3], [], [5], [1], [], [2], []], 6, in_head))
    kept = {name: value for name, value in trained.state_dict().items() if not name.startswith(("net.", "_extra"))}
    assert [name for name, value in kept.items() if torch.is_tensor(value) and 6 in value.shape] == []
    if method == "ogd":
        memory = trained.memory
        kernel = sum(
            torch.cat([torch.cat([one.kernel(two)[:, 0, :, 0] for two in blocks], 1) for one in blocks])
            for blocks in memory.blocks()
        )
        torch.testing.assert_close(memory.whitening @ kernel @ memory.whitening.T, torch.eye(len(memory.whitening)))


def test_an_output_cannot_go_to_two_classes():
    with pytest.raises(CllightError, match="one new output at most"):
        ClassMap([[0], [0, 1]], 2)
