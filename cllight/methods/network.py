"""The network of a method, and the ways to run it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, Literal

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torchmetrics.functional.classification import multiclass_accuracy

from cllight.accelerate import winograd
from cllight.accelerate.batch_norm import fast_batch_norm
from cllight.accelerate.second_order import twice_differentiable
from cllight.accelerate.sharded import run_sharded
from cllight.attributes import setting
from cllight.autograd.calls import Handler, handling
from cllight.autograd.layers import Layer, find_layers, outside_layers, trainable
from cllight.autograd.tape import Tape
from cllight.data.examples import Batch, Examples
from cllight.data.stream import TaskStream
from cllight.memory.base import Memory
from cllight.memory.replay import ExampleMemory
from cllight.model.statistics import TaskStatistics
from cllight.networks.backbone import Backbone
from cllight.networks.classifier import Classifier, Statistics
from cllight.networks.small import MLP

HIDDEN_LOGIT = -1e9  # finite, so that differences and softened distributions of hidden logits stay numbers
EVALUATION_VALUES = 2**19  # input values in one evaluation batch


class TaskNetwork(LightningModule):
    """A classifier that knows which outputs and statistics belong to each task.

    Args:
        network: Maps normalised images to features; cllight adds the head. By default the 784-256 MLP.
        objective: ``squared_error`` is ½‖f − y‖² on one-hot targets, averaged over the batch.
        batch_statistics: Normalise test images by the statistics of their batch, as the projection paper's networks
            do. A prediction then depends on its neighbours.
    """

    mixes_tasks = False  # whether a training batch spans tasks, so that one set of statistics serves them all

    stream: TaskStream
    body: nn.Module
    net: Classifier
    hidden: Tensor  # tasks × outputs: the outputs a task does not use

    def __init__(
        self,
        network: nn.Module | None = None,
        objective: Literal["cross_entropy", "squared_error"] = "cross_entropy",
        batch_statistics: bool = False,
    ) -> None:
        super().__init__()
        vars(self)["body"] = MLP() if network is None else network  # becomes a submodule inside ``net``
        self.objective, self.batch_statistics = objective, batch_statistics
        self.statistics = TaskStatistics()
        self.active_task = 0
        self.tape: Tape | None = None
        self.outputs_added = self.taping = self.second_order = self.accelerated = False

    def build_network(self, stream: TaskStream) -> None:
        self.stream = stream
        if isinstance(self.body, Backbone) and self.body.frozen:
            stream.use_features(self.body)
        example = stream.example
        self.net = self.make_classifier(self.body, example)
        self.has_task_heads = stream.scenario == "task"
        hidden = torch.full((len(stream.tasks), len(stream.classes)), self.has_task_heads)
        for row, task in zip(hidden, stream.tasks, strict=True):
            row[list(task.outputs)] = False
        self.register_buffer("hidden", hidden, persistent=False)
        self.named_weights = trainable(self.net)
        self.weights = list(self.named_weights.values())
        with self.net.mode():
            self.layers = find_layers(self.named_weights, lambda: self.net(example))
        self._has_heavy_kernels = any(winograd.is_heavy(layer.weight) for layer in self.layers)
        self.other_parameters = outside_layers(self.weights, self.layers)
        self.shared_layers = [
            layer for layer in self.layers if not (self.has_task_heads and layer.weight is self.net.head.weight)
        ]

    def make_classifier(self, body: nn.Module, example: Tensor) -> Classifier:
        return Classifier(body, example, len(self.stream.classes), self.stream.mean, self.stream.std)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Where there are now more classes, their rows of the head keep their fresh values."""
        state = checkpoint["state_dict"]
        self.outputs_added = len(self.stream.classes) > len(state["net.head.weight"])
        for name, fresh in self.net.head.named_parameters("net.head"):
            state[name] = torch.cat([state[name], fresh.detach()[len(state[name]) :]])

    def widen_memories(self) -> None:
        if self.outputs_added:
            for memory in self.modules():
                if isinstance(memory, Memory):
                    memory.add_outputs(len(self.stream.classes), self.weights)
                if isinstance(memory, ExampleMemory) and len(memory.logits):
                    memory.logits = self.restrict(memory.logits, memory.task)

    def each_layer(self, *per_layer: Iterable[Any]) -> Iterator[tuple[Layer, *tuple[Any, ...]]]:
        """Each shared layer with its entry of each list."""
        return zip(self.shared_layers, *per_layer, strict=True)

    def forward(self, x: Tensor) -> Tensor:
        """The logits of every output."""
        return self.run(self.net, x)

    def features(self, x: Tensor) -> Tensor:
        return self.run(self.net.features, x)

    def logits(self, batch: Batch) -> Tensor:
        return self.restrict(self(batch.x), batch.task)

    def restrict(self, logits: Tensor, tasks: Tensor) -> Tensor:
        """Hide the outputs of other tasks' heads."""
        return logits.masked_fill(self.hidden[tasks], HIDDEN_LOGIT) if self.has_task_heads else logits

    def task_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.objective == "cross_entropy":
            return F.cross_entropy(logits, labels)
        errors = logits - (labels[:, None] == torch.arange(logits.shape[1], device=labels.device)).to(logits.dtype)
        return errors.masked_fill(logits == HIDDEN_LOGIT, 0).square().sum(1).mean() / 2

    def handlers(self) -> list[Handler]:
        """Handlers that change how layers act for ``active_task``."""
        return []

    def run(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Apply the network, or a function that calls it, to a whole batch."""
        with ExitStack() as stack:
            if len(x) == 1 and self.net.norms:
                stack.enter_context(self.net.mode("stored", dropout=self.net.training))
            stack.enter_context(handling(*self.handlers(), *([self.tape] if self.tape and self.taping else [])))
            if self.accelerated and x.is_cpu and self._has_heavy_kernels:
                stack.enter_context(handling(winograd.where_faster))
            if self.second_order:
                stack.enter_context(twice_differentiable())
            if not self.accelerated:
                return function(x)
            if x.is_cpu and self.net.norms and not self.second_order:
                stack.enter_context(fast_batch_norm())
            if self.trainer.precision == "bf16-mixed":
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False))
            return run_sharded(lambda part: function(part).to(self.net.gain.dtype), x)

    @contextmanager
    def inference(self, task: int, statistics: Statistics | None = None) -> Iterator[None]:
        """Run the network as it is run to test ``task``: no dropout, and that task's statistics and scalings."""
        with (
            setting([self], active_task=task),
            self.net.mode(statistics or ("batch" if self.batch_statistics else "stored")),
            self.statistics.applied(self.net, task),
        ):
            yield

    @cached_property
    def evaluation_batch_size(self) -> int:
        one = self.stream.example[0]
        enlarged_inside = isinstance(self.body, Backbone) and one.ndim > 1
        return max(self.stream.batch_size, 0 if enlarged_inside else EVALUATION_VALUES // one.numel())

    def predictions(self, examples: Examples) -> Iterator[tuple[Batch, Tensor]]:
        by_own_batch = any(norm.training for norm in self.net.norms)
        size = self.stream.batch_size if by_own_batch else self.evaluation_batch_size
        return ((batch, self.logits(batch)) for batch in examples.batches(size))

    @torch.no_grad()
    def evaluate(self, task: int, examples: Examples, statistics: Statistics | None = None) -> tuple[float, float]:
        """Mean loss, and accuracy in percent. Ranks share each batch, so every example counts once."""
        with self.inference(task, statistics), setting([self], accelerated=True):
            losses, answers = zip(
                *(
                    (self.task_loss(logits, batch.y) * len(logits), logits.argmax(1))
                    for batch, logits in self.predictions(examples)
                ),
                strict=True,
            )
        outputs = max(2, len(self.stream.classes))
        share = multiclass_accuracy(torch.cat(answers), examples.labels, outputs, "micro", validate_args=False)
        correct = round(share.item() * len(examples))
        return torch.stack(losses).sum().item() / len(examples), 100 * correct / len(examples)
