"""SD-LoRA (Wu et al., 2025): old tasks' low-rank directions stay fixed, while their magnitudes go on training."""

from typing import Any, cast

from cllight.methods.adapters.base import AdapterMethod
from cllight.networks.adapters.directed import DirectedLoRA


class SDLoRA(AdapterMethod):
    """As in the authors' code, an update is normalised only once it is old, and all magnitudes restart at each task.

    Args:
        rank: Of each task's update of the queries, and of the values.
        blocks: How many of the last blocks are adapted; null is all.
    """

    def __init__(self, rank: int = 10, blocks: int | None = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.backbone.adapt(DirectedLoRA(rank, blocks))

    def on_task_start(self) -> None:
        super().on_task_start()
        if self.task.index > 0:
            cast(DirectedLoRA, self.backbone.adapter).next_task()
