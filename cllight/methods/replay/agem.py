"""Averaged gradient episodic memory (Chaudhry et al., 2019)."""

from typing import Any

import torch
from torch import Tensor

from cllight.autograd.gradient import Gradient
from cllight.errors import require, require_positive
from cllight.memory.replay import ExampleMemory
from cllight.methods.base import Method


class AGEM(Method):
    """Where the gradient opposes that of a batch of old examples, remove its part along that gradient.

    Args:
        memory_size: Examples kept over the whole sequence, shared evenly between its tasks and classes.
        reference_examples: The most old examples in the reference batch.
    """

    static_step = True

    def __init__(self, memory_size: int = 200, reference_examples: int = 256, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_positive(memory_size=memory_size, reference_examples=reference_examples)
        self.memory_size, self.reference_examples, self.memory = memory_size, reference_examples, ExampleMemory()

    def build(self) -> None:
        tasks = self.stream.planned_tasks
        require(
            self.memory_size >= tasks, f"memory_size is {self.memory_size}, less than one for each of {tasks} tasks"
        )

    def on_task_end(self) -> None:
        self.memory.add(self.task.train.sample_evenly(self.memory_size // self.stream.planned_tasks)[:])

    def mixes_tasks(self) -> bool:
        """Old examples only constrain the step, so each task keeps its own statistics."""
        return False

    def remembered_images(self, task: int) -> Tensor:
        return self.memory.x[self.memory.task == task]

    def constrain(self, gradient: Gradient) -> None:
        if not len(self.memory):
            return
        old = self.stream.augmented(self.memory[self.memory.draw(self.reference_examples)])
        with self.net.mode("batch"):
            reference = self.task_gradient(old)
        conflict = gradient.dot(reference).clamp_max(0)
        gradient.add(reference, -conflict / reference.dot(reference).clamp_min(torch.finfo(conflict.dtype).tiny))
