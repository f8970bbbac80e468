"""A classifier with its task heads and statistics, and the ways to run it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.accelerate.attention import unfused_attention
from cllight.accelerate.kernels import FastKernels, StockKernels, has_large_products
from cllight.accelerate.sharded import run_sharded
from cllight.attributes import setting
from cllight.autograd.calls import Handler, handling
from cllight.autograd.gradient import Gradient
from cllight.autograd.layers import Layer, find_layers, outside_layers, record_calls
from cllight.autograd.tape import Tape
from cllight.data.examples import Batch, Examples
from cllight.distributed import world_size
from cllight.errors import require
from cllight.model.heads import MASKED_LOGIT, TaskHeads
from cllight.model.labels import probabilities
from cllight.model.statistics import TaskStatistics
from cllight.networks.backbone import Backbone
from cllight.networks.classifier import Classifier, Statistics
from cllight.ntk.linearised import Expansion
from cllight.products import allowing_wide_products, wide_products

Objective = Literal["cross_entropy", "squared_error"]
EVALUATION_VALUES = 2**19  # input values in one evaluation batch
LARGE_LAYER = 2**21  # weights; with fewer, writing a gradient out is quicker than keeping its factors


class Pass(NamedTuple):
    """How the network is run."""

    task: int = 0  # whose scalings apply
    plain: bool = True  # whole on each rank, in full precision and on torch's kernels, as boundary maths needs
    tape: Tape | None = None  # keeps narrow layers' gradients as factors
    second_order: bool = False  # whether the gradient will itself be differentiated


class Settings(NamedTuple):
    objective: Objective = "cross_entropy"
    batch_statistics: bool = False  # test on each batch's own statistics
    batch_size: int = 128
    fast_paths: bool = True
    half_precision: bool = False


class TaskModel(nn.Module):
    """Boundary maths needs this and some examples, but no trainer. ``example`` is one or two inputs."""

    def __init__(self, net: Classifier, heads: TaskHeads, example: Tensor, settings: Settings) -> None:
        super().__init__()
        self.net, self.heads, self.statistics = net, heads, TaskStatistics()
        self.example, self.settings, self.current = example, settings, Pass()
        self.handlers: Callable[[int], list[Handler]] = lambda task: []  # change how layers act for a task
        self.expansion: Expansion | None = None  # in a trial, it runs every pass
        self.weights: list[Tensor] = []
        self.fixed_by: str | None = None
        self._trainable_when_built: set[Tensor] = set()
        self.find_layers(building=True)

    # What the network is made of

    def find_layers(self, building: bool = False) -> None:
        """Look at the network again, since a method may have changed it. A weight that is frozen later stays listed."""
        net = self.net
        named = {
            name: parameter
            for name, parameter in net.named_parameters()
            if parameter.requires_grad or parameter in self._trainable_when_built
        }
        if building:
            self._trainable_when_built = set(named.values())
        net.find_norms()
        self.statistics.require_same_norms(net)
        if [*map(id, named.values())] == [*map(id, self.weights)]:
            return
        require(not self.fixed_by, f"{self.fixed_by}, so the network can be frozen but cannot gain or lose a weight")
        outputs = self.heads.unused.shape[1]
        require(
            len(net.head.weight) == outputs,
            f"the head has all {outputs} outputs from the start, and must keep them; slice the logits instead",
        )
        self.named_weights, self.weights = named, list(named.values())
        example = self.example.to(net.gain.device)
        with net.mode(), self.unfrozen(), unfused_attention() as attention:
            self.layers, calls = record_calls(lambda: find_layers(named, lambda: net(example)))
        self.other_parameters = outside_layers(self.weights, self.layers)
        self.shared_layers = [
            layer for layer in self.layers if not (self.heads.separate and layer.weight is net.head.weight)
        ]
        large = has_large_products(calls, len(example), self.settings.batch_size)
        fast = FastKernels((layer.weight for layer in self.layers), large, bool(net.norms), attention.was_used)
        self.kernels = fast if self.settings.fast_paths else StockKernels()

    def fix_weights(self, reason: str) -> None:
        """For a method whose memory has an entry for each weight or layer."""
        self.find_layers(building=True)
        self.fixed_by = reason

    @contextmanager
    def unfrozen(self) -> Iterator[None]:
        """Let gradients reach every listed weight."""
        frozen = [weight.requires_grad_() for weight in self.weights if not weight.requires_grad]
        try:
            yield
        finally:
            for weight in frozen:
                weight.requires_grad_(False)

    @property
    def has_large_layer(self) -> bool:
        return any(layer.weight.numel() >= LARGE_LAYER for layer in self.layers)

    def tape_for(self, layers: Sequence[Layer]) -> Tape | None:
        """None on several ranks, whose gradients have to be whole to be averaged."""
        return Tape(layers) if self.settings.fast_paths and world_size() == 1 and not self.expansion else None

    # Running it

    def forward(self, x: Tensor) -> Tensor:
        """The logits of every output."""
        return self.run(self.net, x)

    def features(self, x: Tensor) -> Tensor:
        return self.run(self.net.features, x)

    def logits(self, batch: Batch) -> Tensor:
        return self.restrict(self(batch.x), batch.task)

    def restrict(self, logits: Tensor, tasks: Tensor) -> Tensor:
        """Mask the outputs of other tasks' heads."""
        heads, norms = self.heads, self.net.norms
        if norms and heads.separate and norms[0].training and norms[0].track_running_stats and logits.requires_grad:
            heads.trained_on.index_fill_(0, tasks, True)
        return heads.restrict(logits, tasks)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """``labels`` has a class for each example, or a row of probabilities."""
        logits = self.heads.for_loss(logits)
        if self.settings.objective == "cross_entropy":
            # A probability of 0 times a logit of −∞ would be no number.
            return F.cross_entropy(logits.clamp_min(MASKED_LOGIT) if labels.is_floating_point() else logits, labels)
        errors = logits - probabilities(labels, logits)
        return errors.masked_fill(logits == MASKED_LOGIT, 0).square().sum(1).mean() / 2

    def gradient(self, batch: Batch) -> Gradient:
        """Of the plain loss with respect to every weight, at a boundary."""
        with torch.enable_grad(), self.unfrozen(), self.passes(self.current._replace(tape=self.tape_for(self.layers))):
            return Gradient.of(self.loss(self.logits(batch), batch.y), self.weights, self.current.tape)

    def run(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Apply the network, or a function that calls it, to a whole batch."""
        task, plain, tape, second_order = self.current
        net = self.net
        with ExitStack() as stack:
            if len(x) == 1 and net.norms:
                stack.enter_context(net.mode("stored", dropout=net.training))
            handlers: list[Handler] = [*self.handlers(task), *([tape] if tape else [])]
            if handlers:
                stack.enter_context(handling(*handlers))
            if self.expansion:  # whole on each rank, since the fast kernels and the sharding have no forward mode
                stack.enter_context(wide_products())
                return self.expansion.run(function, x)
            for context in self.kernels.for_pass(x, plain, second_order):
                stack.enter_context(context)
            if plain:
                return function(x)
            if self.settings.half_precision:
                stack.enter_context(torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False))
            return run_sharded(lambda part: function(part).to(net.gain.dtype), x)

    @contextmanager
    def passes(self, how: Pass) -> Iterator[None]:
        wide = self.kernels.gains_from_wide_products(how.plain) and self.net.gain.is_cpu
        with setting([self], current=how), allowing_wide_products(wide):
            yield

    @contextmanager
    def twice_differentiable(self) -> Iterator[None]:
        """For a forward pass whose gradient will itself be differentiated."""
        with self.passes(self.current._replace(second_order=True)):
            yield

    @contextmanager
    def inference(self, task: int, statistics: Statistics | None = None) -> Iterator[None]:
        """Run the network as it is run to test ``task``: no dropout, and that task's statistics and scalings."""
        with (
            self.passes(self.current._replace(task=task)),
            self.net.mode(statistics or ("batch" if self.settings.batch_statistics else "stored")),
            self.statistics.applied(self.net, task),
        ):
            yield

    def batches(self, examples: Examples) -> Iterator[Batch]:
        """As large as is quick, or of the training size where a batch gives its own statistics."""
        one, size = self.example[0], self.settings.batch_size
        enlarged_inside = isinstance(self.net.body, Backbone) and one.ndim > 1
        if not enlarged_inside and not any(norm.training for norm in self.net.norms):
            size = max(size, EVALUATION_VALUES // one.numel())
        return examples.batches(size)

    def predictions(self, examples: Examples) -> Iterator[tuple[Batch, Tensor]]:
        return ((batch, self.logits(batch)) for batch in self.batches(examples))
