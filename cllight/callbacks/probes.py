"""Keep some of a task's examples, and what the function-space methods need to know about them."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from cllight.callbacks.base import TaskCallback
from cllight.data.examples import Batch, Examples
from cllight.memory.modes import Modes
from cllight.memory.replay import ExampleMemory, Reservoir
from cllight.ntk.jacobian import jacobian_blocks
from cllight.ntk.kernels import (
    Eigenmodes,
    KroneckerModes,
    Rank,
    automatic_rank,
    head_gram,
    kronecker_eigenmodes,
    network_eigenmodes,
)
from cllight.ntk.tangents import Kernel

if TYPE_CHECKING:
    from cllight.methods.base import Method


class StoreExamples(TaskCallback):
    """Keep ``count`` examples of each task, even across its classes, with the logits they have at the task's end."""

    def __init__(self, memory: ExampleMemory, count: int) -> None:
        self.memory, self.count = memory, count

    def on_task_end(self, method: "Method") -> None:
        batch = method.task.train.sample_evenly(self.count)[:]
        with method.inference(method.cursor.task):
            self.memory.add(batch, method.logits(batch))


class FillReservoir(TaskCallback):
    """Offer a finished task's examples to a reservoir. Only those that get in are run through the network."""

    def __init__(self, reservoir: Reservoir, evenly: bool) -> None:
        self.reservoir, self.evenly = reservoir, evenly

    def on_task_end(self, method: "Method") -> None:
        train = method.task.train
        if self.evenly:
            self.reservoir.add(*_with_logits(method, train.sample_evenly(self.reservoir.capacity)))
            self.reservoir.trim_evenly()
        elif winners := self.reservoir.admit(len(train)):
            chosen = train.subset(torch.tensor(list(winners.values()), device=method.device))
            self.reservoir.put(list(winners), *_with_logits(method, chosen))


def _with_logits(method: "Method", examples: Examples) -> tuple[Batch, Tensor]:
    with method.inference(method.cursor.task):
        return examples[:], torch.cat([logits for _, logits in method.predictions(examples)])


def task_eigenmodes(
    method: "Method", task: int, x: Tensor, kernel: Kernel, k: Rank, energy: float
) -> Eigenmodes | KroneckerModes:
    """The leading modes of the kernel on a task's inputs ``x``, over all the head's outputs; zero for other heads."""
    own, width, dtype = method.stream.tasks[task].outputs, len(method.stream.classes), method.net.gain.dtype
    outputs = own if method.has_task_heads else range(width)
    with method.inference(task):
        gram = head_gram(method.features(x), bias=method.net.head.bias is not None)
    k = min(automatic_rank(gram, len(outputs), energy) if k == "auto" else k, len(x) * len(outputs))
    if kernel == "last_layer":
        own_first = sorted(outputs, key=lambda output: output not in own)
        factor, chosen, spectrum = kronecker_eigenmodes(gram, own_first, width, k)
        return KroneckerModes(factor.to(dtype), chosen, spectrum.to(dtype))
    placement = torch.eye(width, device=x.device, dtype=dtype)[list(outputs)]
    with method.inference(task, "stored"):
        blocks = jacobian_blocks(
            method, x, method.layers, method.other_parameters, lambda _: placement.expand(len(x), -1, -1)
        )
        vectors, spectrum = network_eigenmodes(blocks, k)
    return Eigenmodes(placement.T @ vectors.to(dtype), spectrum.to(dtype))


class NTKEigenmodes(TaskCallback):
    """Find the vulnerable subspace of the probes that ``StoreExamples`` has just kept."""

    def __init__(self, probes: ExampleMemory, modes: Modes, kernel: Kernel, k: Rank, energy: float) -> None:
        self.probes, self.modes, self.kernel, self.k, self.energy = probes, modes, kernel, k, energy

    def on_task_start(self, method: "Method") -> None:
        for task in range(len(self.modes.spectra), method.cursor.task):  # none, unless the head has grown
            self._add(method, task)

    def on_task_end(self, method: "Method") -> None:
        method.measurements["k"] = self._add(method, method.cursor.task)

    def _add(self, method: "Method", task: int) -> int:
        found = task_eigenmodes(method, task, self.probes.x[self.probes.task == task], self.kernel, self.k, self.energy)
        self.modes.add(found)
        return found.k
