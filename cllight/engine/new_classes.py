"""A checkpoint is loaded into a method that has more classes, as when a learner is taught a folder."""

from typing import Any

from torch import Tensor, nn

from cllight.memory import ClassMap, Memory, reindex_classes
from cllight.memory.replay import ExampleMemory
from cllight.model import TaskModel


def widen_saved(state: dict[str, Any], method: nn.Module, before: int, now: int) -> None:
    """In each parameter or buffer with an entry for each class, the new classes keep their fresh values."""
    for path, module in method.named_modules():
        buffers = () if isinstance(module, Memory) else module.named_buffers(path, recurse=False)
        for name, fresh in (*module.named_parameters(path, recurse=False), *buffers):
            saved: Tensor = state.get(name, fresh)
            sizes = zip(saved.shape, fresh.shape, strict=False)
            if {(old, new) for old, new in sizes if old != new} == {(before, now)}:
                state[name] = fresh.detach().clone()
                state[name][tuple(map(slice, saved.shape))] = saved


def widen_memories(method: nn.Module, model: TaskModel, before: int, now: int) -> None:
    """Once they are loaded."""
    head = set(model.net.head.parameters())
    reindex_classes(method, ClassMap.appending(before, now, [weight in head for weight in model.weights]))
    for memory in method.modules():
        if isinstance(memory, ExampleMemory) and len(memory.logits):
            memory.logits = model.heads.restrict(memory.logits, memory.task)
