"""Batch-norm statistics for each task."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from cllight.attributes import setting
from cllight.errors import require
from cllight.internals import own_buffers
from cllight.memory.base import TensorList
from cllight.networks.classifier import Classifier


class TaskStatistics(TensorList):
    """Entry t holds task t's means and variances, for all the network's norms end to end."""

    def applied(self, network: Classifier, task: int) -> AbstractContextManager[None]:
        """Use the task's statistics. A task that has none yet uses the network's running ones."""
        if task >= len(self):
            return nullcontext()
        stored = self[task].split([norm.num_features for norm in network.norms], dim=1)
        return _substituted(network, [{"running_mean": pair[0], "running_var": pair[1]} for pair in stored])

    def require_same_norms(self, network: Classifier) -> None:
        channels = sum(norm.num_features for norm in network.norms)
        same = not len(self) or self[0].shape[1] == channels
        require(same, "each task keeps its own batch-norm statistics, so the network cannot gain or lose a batch norm")

    def measure(
        self, network: Classifier, task: int, forward: Callable[[Tensor], Tensor], batches: Iterable[Tensor]
    ) -> None:
        columns = [
            torch.stack([norm.get_buffer("running_mean"), norm.get_buffer("running_var")]) for norm in network.norms
        ]
        self[task] = torch.cat(columns, dim=1)
        with self.applied(network, task):
            measure_statistics(network, forward, batches)


def measure_statistics(network: Classifier, forward: Callable[[Tensor], Tensor], batches: Iterable[Tensor]) -> None:
    """Overwrite the statistics in use, with dropout off as at test time."""
    seen = 0
    with network.mode("batch"):
        for x in batches:
            seen += len(x)
            with setting(network.norms, track_running_stats=True, momentum=len(x) / seen):
                forward(x)


def scratch_statistics(network: Classifier) -> AbstractContextManager[None]:
    """Use copies of the running statistics, which may be overwritten."""
    copies = [{name: value.clone() for name, value in norm.named_buffers(recurse=False)} for norm in network.norms]
    return _substituted(network, copies)


@contextmanager
def _substituted(network: Classifier, buffers: Iterable[dict[str, Tensor]]) -> Iterator[None]:
    originals = [dict(own_buffers(norm)) for norm in network.norms]
    for norm, substitutes in zip(network.norms, buffers, strict=True):
        own_buffers(norm).update(substitutes)
    try:
        yield
    finally:
        for norm, original in zip(network.norms, originals, strict=True):
            own_buffers(norm).update(original)
