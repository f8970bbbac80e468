"""Batch-norm statistics for each task."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from cllight.attributes import setting
from cllight.memory.base import TensorList
from cllight.networks.classifier import Classifier


class TaskStatistics(TensorList):
    """Entry t holds task t's means and variances, for all the network's norms end to end."""

    @contextmanager
    def applied(self, network: Classifier, task: int) -> Iterator[None]:
        """Use the task's statistics. A task that has none yet uses the network's running ones."""
        if task >= len(self):
            yield
            return
        running = [(norm.running_mean, norm.running_var) for norm in network.norms]
        stored = self[task].split([norm.num_features for norm in network.norms], dim=1)
        _install(network, [(each[0], each[1]) for each in stored])
        try:
            yield
        finally:
            _install(network, running)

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


def _install(network: Classifier, pairs: Iterable[tuple[Tensor | None, Tensor | None]]) -> None:
    for norm, (mean, variance) in zip(network.norms, pairs, strict=True):
        norm._buffers.update(running_mean=mean, running_var=variance)
