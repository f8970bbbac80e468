"""Stored examples."""

from typing import Any

import torch
from torch import Tensor

from cllight.data.examples import Batch, pick
from cllight.memory.base import Memory, appended


class ExampleMemory(Memory):
    """Examples as they were before augmentation, and optionally the logits the network gave them."""

    x: Tensor
    y: Tensor
    task: Tensor
    logits: Tensor

    def __init__(self) -> None:
        super().__init__(**{name: torch.empty(0) for name in ("x", "y", "task", "logits")})

    def __len__(self) -> int:
        return len(self.y)

    def add(self, batch: Batch, logits: Tensor | None = None) -> None:
        for name, values in _columns(batch, logits).items():
            setattr(self, name, appended(getattr(self, name), values))

    def draw(self, count: int) -> Tensor:
        """Up to ``count`` distinct random slots."""
        return torch.rand(len(self), dtype=torch.float32, device=self.y.device).argsort()[:count]

    def __getitem__(self, slots: Tensor) -> Batch:
        x = pick(self.x, slots)
        return Batch(x, self.y[slots], self.task[slots], x)

    def everything(self) -> Batch:
        return Batch(self.x, self.y, self.task, self.x)


class Reservoir(ExampleMemory):
    """A uniform sample of all the examples offered so far."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity, self.offered = capacity, 0

    def offer(self, batch: Batch, logits: Tensor | None = None) -> None:
        """Once the slots are full, the n-th example replaces a random one with probability capacity/n."""
        count = len(batch.y)
        room = min(self.capacity - len(self), count)
        if room:
            self.add(batch.take(slice(room)), None if logits is None else logits[:room])
        draws = torch.rand(count, dtype=torch.float64) * torch.arange(self.offered + 1, self.offered + count + 1)
        self.offered += count
        # Of two examples that draw one slot, the later stays.
        winners = {slot: row for row, slot in enumerate(draws.long().tolist()) if row >= room and slot < self.capacity}
        if winners:
            slots, rows = torch.tensor([list(winners), list(winners.values())]).to(self.y.device, non_blocking=True)
            for name, values in _columns(batch, logits).items():
                getattr(self, name)[slots] = values[rows]

    def get_extra_state(self) -> Any:
        return self.offered

    def set_extra_state(self, state: Any) -> None:
        self.offered = state


def _columns(batch: Batch, logits: Tensor | None) -> dict[str, Tensor]:
    columns = {"x": batch.original, "y": batch.y, "task": batch.task}
    return columns if logits is None else columns | {"logits": logits.detach()}
