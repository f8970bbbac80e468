"""InfLoRA (Liang and Li, 2024): each task trains a low-rank update on inputs that old tasks left unused."""

from contextlib import ExitStack
from typing import Any, cast

from torch import Tensor, nn

from cllight.distributed import on_first_rank
from cllight.errors import require, require_positive
from cllight.linalg import gram, principal_directions
from cllight.memory.base import PerLayer
from cllight.memory.features import FeatureMemory
from cllight.methods.adapters.base import AdapterMethod
from cllight.networks.adapters.lora import LoRA, LowRank

ROW_LENGTH = 3**-0.5  # that of a row which torch draws for a linear layer, on average


class InfLoRA(AdapterMethod):
    """Keys and values share a down matrix, which is chosen before the task and frozen. Only the up matrix trains.

    Args:
        rank: Of each task's update.
        blocks: How many of the last blocks are adapted; null is all.
        threshold: The share that is protected after the first task, of the squared singular values of the inputs'
            second moment. Those are the squares of GPM's energies, so its thresholds do not carry over.
        planned_tasks: The threshold rises evenly so as to reach 1 after this many tasks, but stays at the last one's
            value. By default a benchmark's number of tasks, and 10 in a learner.
    """

    def __init__(
        self,
        rank: int = 10,
        blocks: int | None = 4,
        threshold: float = 0.95,
        planned_tasks: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(0 <= threshold <= 1, f"threshold must be from 0 to 1, not {threshold}")
        require_positive(planned_tasks=planned_tasks)
        self.threshold, self.planned_tasks = threshold, planned_tasks
        self.backbone.adapt(LoRA(rank, blocks, layers=["attn.qkv:kv"]))

    @property
    def lora(self) -> LoRA:
        return cast(LoRA, self.backbone.adapter)

    @property
    def branches(self) -> list[LowRank]:
        return cast(list[LowRank], list(self.lora.branches))

    def build(self) -> None:
        super().build()
        self.used = PerLayer[FeatureMemory](FeatureMemory(branch.down.weight.shape[1]) for branch in self.branches)
        for branch in self.branches:
            branch.down.requires_grad_(False)

    def on_task_start(self) -> None:
        super().on_task_start()
        if self.task.index > 0:
            self.lora.merge()
        for branch, used, moment in zip(self.branches, self.used, self._second_moments(), strict=True):
            down = branch.down.weight
            free = _leading_directions(moment, used.basis, len(down))
            down.zero_()[: len(free)] = ROW_LENGTH * free
            if len(free) < len(down):
                self.notify("some block has fewer unused directions left than the rank; a lower threshold leaves more")

    def on_task_end(self) -> None:
        super().on_task_end()
        planned = self.planned_tasks or self.stream.planned_tasks
        threshold = self.threshold + (1 - self.threshold) * min(self.task.index, planned - 1) / planned
        for used, moment in zip(self.used, self._second_moments(), strict=True):
            used.extend(moment, threshold, "residual")
        self.measurements["protected_directions"] = [used.basis.shape[1] for used in self.used]

    def _second_moments(self) -> list[Tensor]:
        """For each branch, Σxxᵀ over every token that enters it, on the task's images as they are trained on."""
        moments: dict[nn.Module, Tensor] = {}

        def add(branch: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            moments[branch] = moments.get(branch, 0) + gram(inputs[0].flatten(0, -2))

        with ExitStack() as stack, self.inference(self.task.index):
            for branch in self.branches:
                stack.enter_context(branch.register_forward_pre_hook(add))
            for batch in self.model.batches(self.task.train):
                self.features(self.stream.augmented(batch).x)
        return [moments[branch] for branch in self.branches]


def _leading_directions(moment: Tensor, outside: Tensor, count: int) -> Tensor:
    """As rows. Rounding must not choose their signs, nor make them differ between ranks."""
    rows = principal_directions(moment, outside)[1].T[:count]
    rows = rows * rows.gather(1, rows.abs().argmax(1, keepdim=True)).sign()
    return on_first_rank(rows.cpu).to(rows.device)
