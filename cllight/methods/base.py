"""The training step that every method shares."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from cllight.accelerate.graphs import Recorded, StepGraphs
from cllight.attributes import setting
from cllight.autograd.gradient import Gradient
from cllight.autograd.tape import Tape
from cllight.data.examples import Batch
from cllight.errors import require, require_non_negative, require_positive
from cllight.memory.base import TensorList
from cllight.methods.sequence import TaskSequence


class Method(TaskSequence):
    """Plain fine-tuning, and the base of every method.

    A step has fixed stages: ``loss``, ``gradient``, the reduction across ranks, ``regularise``, ``constrain`` and
    ``update``. A method overrides one or two. It always sees the global batch, whatever the number of ranks.

    Args:
        optimizer: Each task starts with a fresh one.
        momentum: For SGD.
        weight_decay: Added to the gradient before any projection.
        drift_penalty: λ of the NTK paper's Eq. 2, which adds (λ/2)‖θ − θ_start‖² to the sum of a task's losses.
        clip_norm: The longest gradient a step may take.
        cuda_graphs: On one GPU, replay each step as a CUDA graph where the method and the network allow it.
    """

    # Whether a step is the same list of kernels each time. Each class must say so itself: it is not inherited.
    static_step = True

    def __init__(
        self,
        optimizer: Literal["adam", "sgd"] = "adam",
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        drift_penalty: float = 0.0,
        clip_norm: float | None = None,
        cuda_graphs: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_non_negative(weight_decay=weight_decay, drift_penalty=drift_penalty)
        require_positive(clip_norm=clip_norm)
        require(0 <= momentum < 1, f"momentum must be from 0 to below 1, not {momentum}")
        self.automatic_optimization = False
        self.adam, self.momentum, self.weight_decay = optimizer == "adam", momentum, weight_decay
        self.clip_norm, self.cuda_graphs = clip_norm, cuda_graphs
        self.drift_penalty, self.starting_weights = drift_penalty, TensorList()
        self.graphs: StepGraphs | None = None
        self._graphs_made_for = -1, 0.0
        self.recorded: dict[str, Tensor] = {}
        self.diagnosing = False  # true in one step of each epoch, for measurements too dear to take in all

    # The stages

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Named terms, which are summed for the gradient and logged apart."""
        return {"task": self.task_loss(self.logits(batch), batch.y)}

    def gradient(self, batch: Batch) -> Gradient:
        return self.differentiate(self.total_loss(batch))

    def regularise(self, gradient: Gradient) -> None:
        """Add the terms whose gradient is known in closed form."""
        if self.drift_penalty:
            moved = torch._foreach_sub(self.trained, list(self.starting_weights))
            gradient.assign(
                torch._foreach_add(gradient.tensors(), moved, alpha=self.drift_penalty / len(self._examples))
            )
        if not self.weight_decay:
            return
        head = set(self.net.head.parameters()) if self.has_task_heads else set()
        decayed = [each for each in self.trained if each in self._weight_set]
        # Other tasks' heads must not shrink.
        own = [each * self._own_rows.view(-1, *[1] * (each.ndim - 1)) if each in head else each for each in decayed]
        gradient.assign(torch._foreach_add(gradient.tensors(decayed), own, alpha=self.weight_decay), decayed)

    def constrain(self, gradient: Gradient) -> None:
        """Change the gradient's direction."""

    def update(self, gradient: Gradient) -> None:
        if self.clip_norm:
            gradient.clip(self.clip_norm)
        if self.adam or self.momentum or len(self.optimizer.param_groups) > 1:
            gradient.step(self.optimizer)
        else:
            gradient.descend(self.optimizer.param_groups[0]["lr"])

    # What else a method may override

    def trained_parameters(self) -> list[Tensor]:
        """What the current task trains."""
        return self.weights

    def relative_rate(self, parameter: Tensor) -> float:
        return 1.0

    def step_is_static(self) -> bool:
        """False while steps change Python state or tensor shapes, as when a replay memory is being written."""
        return True

    def gains_from_factors(self) -> bool:
        return not self.adam and not self.weight_decay and not self.drift_penalty

    # What a method may use

    def total_loss(self, batch: Batch) -> Tensor:
        first, *others = (self.record(f"loss/{name}", term) for name, term in self.loss(batch).items())
        return sum(others, first)

    def differentiate(self, loss: Tensor, parameters: Sequence[Tensor] = (), create_graph: bool = False) -> Gradient:
        return Gradient.of(loss, parameters or self.trained, self.tape, create_graph)

    def task_gradient(self, batch: Batch) -> Gradient:
        """The gradient of the plain loss on ``batch``, in a step or at a boundary."""
        with torch.enable_grad(), setting([self], taping=True):
            gradient = self.differentiate(self.task_loss(self.logits(batch), batch.y))
        return gradient.reduce() if self.accelerated else gradient

    def record(self, name: str, value: Tensor) -> Tensor:
        """Log the epoch's mean of a scalar, without waiting for the device."""
        self.recorded[name] = value.detach()
        return value

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.trainer.optimizers[0]

    # The machinery

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.trained = self.trained_parameters()
        groups: dict[float, list[Tensor]] = {}
        for parameter in self.trained:
            groups.setdefault(self.relative_rate(parameter), []).append(parameter)
        settings = [{"params": parameters, "relative_rate": rate} for rate, parameters in groups.items()]
        if self.adam:
            return torch.optim.Adam(settings, self.rate, fused=True)
        return torch.optim.SGD(settings, self.rate, self.momentum, foreach=True)

    def on_fit_start(self) -> None:
        alone = self.trainer.world_size == 1
        self.tape = Tape(self.layers) if alone and self.gains_from_factors() else None
        self._weight_set = set(self.weights)
        # Code from elsewhere may keep Python state or read from the device, and a graph would silently freeze that.
        known = getattr(self.net.body, "static_step", False)
        known = known and isinstance(self.task.train.inputs, Tensor)  # a learner reads its batches from disk
        if self.cuda_graphs and self.device.type == "cuda" and alone and known and vars(type(self)).get("static_step"):
            self.graphs = StepGraphs()
        super().on_fit_start()

    def prepare_epoch(self) -> None:
        if self.cursor.epoch == 0:
            self.trainer.optimizers = [self.configure_optimizers()]
            self.starting_weights.replace(each.detach().clone() for each in self.trained if self.drift_penalty)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate * group["relative_rate"]
            if self.adam:
                group["capturable"] = self.graphs is not None
        if self.cursor.epoch == 0 or not hasattr(self, "_examples"):
            self._examples = self.training_examples()
            self._own_rows = ~self.hidden[self._examples.tasks.unique()].all(0)
        if self.graphs and (self.cursor.task, self.rate) != self._graphs_made_for:
            self._graphs_made_for = self.cursor.task, self.rate
            self.graphs.clear()
        self._sums: dict[tuple[str, ...], Tensor] = {}
        self._counts: Counter[tuple[str, ...]] = Counter()

    def restorable(self) -> list[Tensor]:
        return [*self.trained, *self.net.buffers()]

    def training_step(self, positions: Tensor, index: int) -> None:
        vars(self)["diagnosing"] = index == self.trainer.num_training_batches - 1
        if self.graphs and self.step_is_static():
            names, values = self.graphs.run(self._step, positions, (len(positions), self.diagnosing))
        else:
            names, values = self._step(positions)
        self._sums[names] = self._sums[names].add_(values) if names in self._sums else values.clone()
        self._counts[names] += 1
        self.cursor.step += 1
        self.cursor.task_steps += 1
        # Lightning counts steps inside its optimiser wrapper, which most updates here go around.
        self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.increment_completed()

    def _step(self, positions: Tensor) -> Recorded:
        self.recorded.clear()
        batch = self.stream.augmented(self._examples[positions])
        # Only the network runs in half precision: projecting in bfloat16 leaks several percent.
        with torch.autocast(self.device.type, enabled=False), setting([self], accelerated=True, taping=True):
            gradient = self.gradient(batch).reduce()
            with torch.no_grad():
                self.regularise(gradient)
                self.constrain(gradient)
                self.update(gradient)
        return Recorded(tuple(self.recorded), torch.stack(list(self.recorded.values())))

    def epoch_means(self) -> dict[str, float] | None:
        if self._counts.total() < self.trainer.num_training_batches:
            return None
        sums: dict[str, float] = {}
        counts: Counter[str] = Counter()
        for names, values in self._sums.items():
            for name, value in zip(names, values.tolist(), strict=True):
                sums[name] = sums.get(name, 0.0) + value
                counts[name] += self._counts[names]
        means = {name: total / counts[name] for name, total in sums.items()}
        return means | {"loss/total": sum(value for name, value in means.items() if name.startswith("loss/"))}
