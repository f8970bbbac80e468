"""The base of every method: the stages of a step, the hooks of a task, and what they may use."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from cllight import machine
from cllight.attributes import setting
from cllight.autograd.calls import Handler
from cllight.autograd.gradient import Gradient
from cllight.callbacks.base import Descent, Outcome, Part, TrialKind
from cllight.callbacks.diagnostics import Diagnostics
from cllight.cursor import Cursor
from cllight.data import Batch, Examples, Stream, Task
from cllight.data.arguments import Arguments, RemembersArguments
from cllight.engine import caching, checkpoints, trainer_settings
from cllight.engine.loop import TaskLoop
from cllight.engine.optimisers import OptimizerChoice, OptimizerKind
from cllight.engine.phases import Phase, Terms, Train
from cllight.engine.recipe import StepRecipe
from cllight.engine.records import plain
from cllight.engine.schedule import Schedule, ScheduleKind
from cllight.engine.summary import sizes_of_tests, summarise
from cllight.engine.training import Training, batches_in_epoch
from cllight.engine.trial import Trial
from cllight.errors import CllightError, require
from cllight.internals import is_fitting
from cllight.memory import TensorList
from cllight.memory.replay import ExampleMemory
from cllight.methods import answers, loading
from cllight.methods.building import Builder
from cllight.methods.decay import Decay
from cllight.methods.overrides import check_overrides
from cllight.model import TaskModel
from cllight.model.evaluation import Score, evaluate
from cllight.model.labels import mixed_labels, probabilities
from cllight.model.statistics import TaskStatistics
from cllight.model.task_model import Objective, Settings
from cllight.networks import MLP, Backbone
from cllight.networks.classifier import Classifier, Statistics
from cllight.pictures import Curves, Points


class Method(LightningModule, metaclass=RemembersArguments):
    """Plain fine-tuning, and the base of every method. It has a model and a loop; docs/extending.md has each member.

    Args:
        network: Maps normalised images to features; cllight adds the head. By default the 784-256 MLP.
        objective: ``squared_error`` is ½‖f − y‖² on one-hot targets, averaged over the batch.
        batch_statistics: Normalise test images by the statistics of their batch, as the projection paper's networks
            do. A prediction then depends on its neighbours.
        epochs: The most epochs a task takes.
        lr: The learning rate each task starts with.
        optimizer: ``adam``, ``sgd`` or any torch optimiser. Each task starts with a fresh one.
        momentum: For ``sgd``.
        schedule: ``constant``, ``cosine``, ``multistep``, ``plateau`` or any torch scheduler. ``plateau`` divides the
            rate when the validation loss stalls, stops below ``min_lr`` and restores the best weights.
        schedule_interval: Whether a torch scheduler moves on after each epoch or each step.
        patience: Epochs without a lower validation loss before ``plateau`` divides the rate.
        milestones: The counts of epochs after which ``multistep`` divides it.
        lr_divisor: What either divides it by.
        min_lr: The rate below which ``plateau`` ends a task.
        warmup_epochs: The rate rises from zero, step by step, over this many epochs of each task, under any schedule.
        weight_decay: Added to the gradient before any projection.
        first_epochs: In place of ``epochs`` in the first task.
        first_lr: In place of ``lr`` there.
        first_milestones: In place of ``milestones`` there.
        first_weight_decay: In place of ``weight_decay`` there.
        drift_penalty: λ of the NTK paper's Eq. 2, which adds (λ/2)‖θ − θ_start‖² to the sum of a task's losses.
        clip_norm: The longest gradient a step may take.
        label_smoothing: The share of each label that is spread evenly over the outputs in its softmax.
        sam_radius: Above 0, each step takes its gradient this far uphill (sharpness-aware minimisation).
        diagnostics: Compare the forgetting that the NTK theory predicts with what happens.
        fast_paths: With false, every step is stock torch. The results are the same but for rounding.
        cuda_graphs: On one GPU, replay each step as a CUDA graph where the method and the network allow it.
    """

    # Whether a step is the same list of kernels each time. It is not inherited, so forgetting it only costs speed.
    static_step: ClassVar[bool] = True

    made_with: Arguments
    stream: Stream
    body: nn.Module
    net: Classifier
    model: TaskModel
    statistics: TaskStatistics

    def __init__(
        self,
        *,
        network: nn.Module | None = None,
        objective: Objective = "cross_entropy",
        batch_statistics: bool = False,
        epochs: int = 2,
        lr: float = 1e-3,
        optimizer: OptimizerKind = "adam",
        momentum: float = 0.0,
        schedule: ScheduleKind = "constant",
        schedule_interval: Literal["epoch", "step"] = "epoch",
        patience: int = 6,
        milestones: Sequence[int] = (),
        lr_divisor: float = 2.0,
        min_lr: float = 1e-5,
        warmup_epochs: float = 0.0,
        weight_decay: float = 0.0,
        first_epochs: int | None = None,
        first_lr: float | None = None,
        first_milestones: Sequence[int] | None = None,
        first_weight_decay: float | None = None,
        drift_penalty: float = 0.0,
        clip_norm: float | None = None,
        label_smoothing: float = 0.0,
        sam_radius: float = 0.0,
        diagnostics: Diagnostics | None = None,
        fast_paths: bool = True,
        cuda_graphs: bool = False,
    ) -> None:
        subclass_attributes = set(vars(self))
        super().__init__()
        self.automatic_optimization = False
        vars(self)["body"] = MLP() if network is None else network  # becomes a submodule inside ``net``
        if isinstance(network, Backbone):
            network.fast = fast_paths  # its features may be needed before the classifier is built
        self.model_settings = Settings(objective, batch_statistics, fast_paths=fast_paths)
        first = first_epochs, first_lr, first_milestones
        self.schedule = Schedule(schedule, epochs, lr, patience, lr_divisor, min_lr, milestones, warmup_epochs, *first)
        self.optimizer_choice = OptimizerChoice(optimizer, momentum, clip_norm, schedule_interval)
        self.step_recipe, self.diagnostics = StepRecipe(label_smoothing, sam_radius), diagnostics
        self.best, self.starting_weights = TensorList(), TensorList()
        self.decay_terms = Decay(weight_decay, drift_penalty, self.starting_weights, first_weight_decay)
        self.loop = TaskLoop(self, self.best, cuda_graphs and fast_paths)
        self.measurements: dict[str, Any] = {}  # whatever is put here joins the task's entry in results.json
        self.parts: list[Part] = []
        self.trained: list[Tensor] = []  # in the phase under way
        self.as_loaded: loading.Loaded | None = None
        self._builder = Builder(self, Method, set(vars(self)) - subclass_attributes)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        check_overrides(cls)

    # The stages of a step. Each sees the global batch, whatever the number of ranks.

    def loss(self, batch: Batch) -> Terms:
        """Named terms, which are summed for the gradient and logged apart."""
        return {"task": self.task_loss_of(self.logits(batch), batch)}

    def gradient(self, batch: Batch) -> Gradient:
        return self.differentiate(self.total_loss(batch))

    def regularise(self, gradient: Gradient) -> None:
        """Add the terms whose gradient is known in closed form."""
        self.decay_terms.add_to(gradient, self._training)
        for part in self.parts:
            part.regularise(self, gradient)

    def constrain(self, gradient: Gradient) -> None:
        """Change the gradient's direction."""
        for part in self.parts:
            part.constrain(self, gradient)

    def update(self, gradient: Gradient) -> None:
        if longest := self.optimizer_choice.clip_norm:
            gradient.clip(longest)
        with ExitStack() as stack:
            for part in self.parts:
                stack.enter_context(part.updating(self))
            if self.model.heads.separate and not self._uses_adam_or_sgd:
                stack.enter_context(self._training.other_heads_held(gradient))
            self._training.optimisation.step(gradient)

    # The hooks of a task, in order

    def accept(self, stream: Stream) -> None:
        """Refuse a kind of task sequence that the method cannot learn. The data may not have been read yet."""

    def make_classifier(self, body: nn.Module, example: Tensor) -> Classifier:
        stream = self.stream
        return Classifier(body, example, len(stream.classes), stream.mean, stream.std, self.model_settings.fast_paths)

    def build(self) -> None:
        """Make memories and modules, and check settings, once the network and the tasks exist."""

    def on_task_start(self) -> None:
        """After the callbacks' hook of this name."""

    def prepare_task(self) -> None:
        """Derive what the steps need from the method's state. Runs before a task's phases, and again on resuming."""

    def phases(self) -> list[Phase]:
        return [Train()]

    def training_examples(self) -> Examples:
        return self.task.train

    def trained_parameters(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def relative_rate(self, parameter: Tensor) -> float:
        return 1.0

    def configure_optimizers(self) -> Any:
        """Called afresh for each phase."""
        by_rate: dict[float, list[Tensor]] = {}
        for parameter in self.trained:
            by_rate.setdefault(self.relative_rate(parameter), []).append(parameter)
        return self.optimizer_choice.configure(by_rate, self._training.schedule, self.model_settings.fast_paths)

    def prepare_phase(self) -> None:
        """Before a phase's first step, once ``trained`` is known, and again on resuming."""
        self.decay_terms.prepare(self._training)

    def validate(self) -> Score:
        """After each epoch. While the network trains, by its own logits, since a test rule may not be ready yet."""
        trains_network = not self.loop.training or self.loop.training.network_weights
        with self.inference(self.task.index):
            return evaluate(
                self.model, self.task.validation, self.logits if trains_network else self.checked_test_logits
            )

    def on_rate_change(self) -> None:
        """After an epoch at whose end the learning rate changed."""

    def on_task_end(self) -> None:
        """After the callbacks' hook of this name."""

    def test_logits(self, batch: Batch) -> Tensor:
        """The test rule: a score for every output, of which the highest is the answer. ``batch.y`` is hidden."""
        return self.logits(batch)

    # What a method may say about itself

    def stored_examples(self) -> int:
        """How many examples of past tasks the coming task will read."""
        return sum(map(len, self._example_memories())) + self.loop.own_state.examples_held()

    def mixes_tasks(self) -> bool:
        """Whether its steps train on old tasks too, so that one set of batch-norm statistics must serve them all."""
        return bool(self._example_memories()) or int(self.model.heads.trained_on.sum()) > 1

    def remembered_images(self, task: int) -> Tensor | None:
        """Where each task has its own statistics, images of an old task from which to measure them again."""
        return None

    def probe_images(self) -> Tensor | None:
        """The task's images that diagnostics should watch, if it keeps some of its own."""
        return None

    def restorable(self) -> list[Tensor]:
        """What goes back to its value at the best epoch."""
        return [*self.trained, *self.net.buffers()]

    def handlers(self, task: int) -> list[Handler]:
        """Handlers that change how layers act for ``task``."""
        return []

    def what_to_lower(self) -> str:
        """If training diverges."""
        return "--model.lr"

    def curves(self) -> dict[str, Curves | Points]:
        """Pictures for TensorBoard and the run folder, by file name."""
        return {name: picture for part in self.parts for name, picture in part.curves(self).items()}

    def gains_from_factors(self) -> bool:
        """Whether to keep narrow layers' gradients as factors. It changes only the speed."""
        constrains = any(type(part).constrain is not Part.constrain for part in self.parts)
        repaid = constrains or type(self).constrain is not Method.constrain or self.model.has_large_layer
        return repaid and self._training.optimisation.linear and not self.decay_terms

    def step_is_static(self) -> bool:
        """False while steps change Python state or tensor shapes, as when a replay memory is being written."""
        return True

    # What a method may use

    @property
    def cursor(self) -> Cursor:
        return self.loop.cursor

    @property
    def history(self) -> list[dict[str, Any]]:
        return self.loop.history

    @property
    def task(self) -> Task:
        return self.stream.tasks[min(self.cursor.task, len(self.stream.tasks) - 1)]

    @property
    def rate(self) -> float:
        """This epoch's learning rate, apart from any warm-up."""
        schedule = self.loop.training.schedule if self.loop.training else self.schedule.for_task(self.cursor.task)
        return schedule.lr * self.cursor.rate

    @property
    def last_step_of_epoch(self) -> bool:
        """The time for a measurement too dear to take in every step."""
        return self._training.last_step_of_epoch

    def forward(self, x: Tensor) -> Tensor:
        """The logits of every output."""
        return self.model(x)

    def features(self, x: Tensor) -> Tensor:
        return self.model.features(x)

    def logits(self, batch: Batch) -> Tensor:
        return self.restrict(self(batch.x), batch.task)

    def restrict(self, logits: Tensor, tasks: Tensor) -> Tensor:
        return self.model.restrict(logits, tasks)

    def task_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """``labels`` are classes, or rows of probabilities. In a step they are smoothed."""
        if training := self.loop.training:
            training.note_task_loss()
            labels = training.smoothed(labels, logits)
        return self.model.loss(logits, labels)

    def task_loss_of(self, logits: Tensor, batch: Batch) -> Tensor:
        """``task_loss`` for the logits of ``batch.x``, on both labels of an example that mixup has mixed."""
        takes_probabilities = type(self).task_loss is Method.task_loss
        return self.task_loss(logits, mixed_labels(batch, logits) if takes_probabilities else batch.y)

    def label_probabilities(self, logits: Tensor, batch: Batch) -> Tensor:
        """The probabilities that ``task_loss_of`` trains towards, for a loss of another kind."""
        return probabilities(self._training.smoothed(mixed_labels(batch, logits), logits), logits)

    def total_loss(self, batch: Batch) -> Tensor:
        return self._training.total((self._training.phase.loss or self.loss)(batch), self.loop.own_state.held)

    def differentiate(self, loss: Tensor, parameters: Sequence[Tensor] = (), create_graph: bool = False) -> Gradient:
        return Gradient.of(loss, parameters or self.trained, self.model.current.tape, create_graph)

    def task_gradient(self, batch: Batch) -> Gradient:
        """The gradient of the plain loss on ``batch``, in a step or at a boundary."""
        if self.model.current.plain:
            return self.model.gradient(batch)
        with torch.enable_grad():
            return self.differentiate(self.task_loss_of(self.logits(batch), batch)).reduce()

    @contextmanager
    def inference(self, task: int, statistics: Statistics | None = None) -> Iterator[None]:
        """Run the network and the method's own modules as they are run to test ``task``."""
        own = [module for child in self.children() if child is not self.net for module in child.modules()]
        place = nullcontext() if is_fitting(self) else answers.as_when_scored(self)
        with place, setting([self, *own], training=False), self.model.inference(task, statistics):
            yield

    def evaluate(self, task: int, examples: Examples, statistics: Statistics | None = None) -> Score:
        """Mean loss and accuracy under the test rule."""
        with self.inference(task, statistics):
            return evaluate(self.model, examples, self.checked_test_logits)

    def checked_test_logits(self, batch: Batch) -> Tensor:
        """The test rule's scores, with outputs that it left off the end, and other tasks' heads, masked."""
        unlabelled = batch._replace(y=torch.zeros_like(batch.y)) if self.has_own_test_rule else batch
        return self.model.heads.completed(self.test_logits(unlabelled), batch.task)

    def record(self, name: str, value: Tensor | float) -> Tensor:
        """In a step, log the epoch's mean of a number without waiting for the device. At a boundary, measure it."""
        training = self.loop.training
        if training is not None and training.recorded is not None:
            return training.record(name, value)
        self.measurements[name] = plain(value)
        return torch.as_tensor(value)

    def notify(self, note: str) -> None:
        """Tell the user once, now and in results.json."""
        self.loop.notify(note)

    def results(self) -> dict[str, Any]:
        """The figures that results.json has, for the tasks learnt so far."""
        require(self.history, "no task has been learnt yet")
        return summarise(self.history, sizes_of_tests(self.stream))

    def classify(self, images: Tensor, task: int | None = None) -> list[str]:
        """The class of each uint8 image, N×C×H×W, by the test rule. With ``task``, from 0, among its classes."""
        return answers.classify(self, images, task)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        datamodule: Stream | None = None,
        **arguments: Any,
    ) -> Self:
        """The saved method in eval mode, by default on the CPU. ``arguments`` replace those it was made with."""
        return loading.load(cls, Path(checkpoint_path), map_location, datamodule, arguments)

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        stream = getattr(self.trainer, "datamodule", None)
        if not isinstance(stream, Stream):
            raise CllightError("a method needs a stream of tasks: pass datamodule=cllight.data.TaskStream(...)")
        if stage == "fit":
            trainer_settings.adapt(self.trainer)
            if self.as_loaded:
                self.as_loaded.resume_training()
                self.as_loaded = None
            held_out = self.schedule.kind != "plateau" or len(stream.tasks[-1].validation)
            require(held_out, "the plateau schedule needs held-out data: set --data.validation, to 0.05 for example")
            machine.reset_peak_memory(self.trainer.strategy.root_device)
            # Lightning asks for an optimiser before any phase has begun, and must not get the method's.
            vars(self)["configure_optimizers"] = lambda: torch.optim.SGD(self.net.parameters(), 0.0)
        self.attach(stream, self.trainer.precision)

    def on_fit_start(self) -> None:
        del self.configure_optimizers
        self.trainer.should_stop = False
        self.loop.start()

    def on_fit_end(self) -> None:
        caching.end_fit(self)

    def on_train_epoch_start(self) -> None:
        self.loop.begin_epoch()

    def training_step(self, positions: Tensor, index: int) -> None:
        self.loop.take_step(positions, index)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self.loop.epoch_metrics()

    def on_train_epoch_end(self) -> None:
        self.loop.end_epoch()

    def test_step(self, *_: Any) -> None:
        self.log_dict(answers.test_scores(self, just_loaded=bool(self.trainer.ckpt_path)), batch_size=1)

    def get_extra_state(self) -> Any:
        progress = {"cursor": asdict(self.cursor), "history": self.history, "notes": self.loop.notes}
        return progress | {"measured": plain(self.measurements)}

    def set_extra_state(self, state: Any) -> None:
        state = copy.deepcopy(state)
        self.loop.cursor, self.loop.history = Cursor(**state["cursor"]), state["history"]
        self.loop.notes, self.measurements = state["notes"], state["measured"]
        self.model.heads.reached = max(0, self.cursor.task - (not self.cursor.started))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.complete(checkpoint, self.loop)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        loading.require_loadable(self, checkpoint)
        checkpoints.prepare_to_load(checkpoint, self.loop, self.trainer.strategy.root_device)

    # The machinery

    def attach(self, stream: Stream, precision: str = "32-true") -> None:
        """Build the network for ``stream``, unless an earlier call has."""
        self._builder.attach(stream, precision)

    def restore(self, checkpoint: dict[str, Any], device: torch.device) -> None:
        """Take a checkpoint's state, without a trainer."""
        checkpoint = dict(checkpoint)
        checkpoints.prepare_to_load(checkpoint, self.loop, device)
        self.load_state_dict(checkpoint["state_dict"])
        self.to(device)
        answers.get_ready(self)

    @property
    def has_own_test_rule(self) -> bool:
        """Whether its answers may be other than the network's."""
        names = ("checked_test_logits", "test_logits", "logits", "forward", "restrict")
        return any(getattr(type(self), name) is not getattr(Method, name) for name in names)

    @property
    def acts_at_task_end(self) -> bool:
        return type(self).on_task_end is not Method.on_task_end

    def learn_in_advance(self, kind: TrialKind, watcher: object, read: Callable[[], Tensor]) -> Outcome:
        return Trial(self.loop, kind, watcher).run(read)

    def replays_as_graph(self) -> bool:
        """Code from elsewhere may keep Python state or read from the device, and a graph would silently freeze that."""
        known = vars(type(self)).get("static_step") and getattr(self.net.body, "static_step", False)
        return bool(known) and self._uses_adam_or_sgd and isinstance(self._training.examples.inputs, Tensor)

    def descent(self) -> Descent:
        choice, schedule = self.optimizer_choice, self.schedule.for_task(self.cursor.task)
        plain_sgd = self._uses_adam_or_sgd and choice.kind == "sgd" and not choice.momentum
        plain_sgd = plain_sgd and not self.step_recipe.sam_radius
        steps = schedule.epochs * batches_in_epoch(self, self.task.train)
        is_plain = plain_sgd and schedule.kind == "constant" and not schedule.warmup_epochs
        return Descent(self.decay_terms.drift_penalty, schedule.lr, steps if is_plain else None)

    @property
    def _training(self) -> Training:
        if self.loop.training is None:
            raise CllightError("this can be used only in a Train phase, not at a boundary")
        return self.loop.training

    @property
    def _uses_adam_or_sgd(self) -> bool:
        """As cllight makes them, and not any other optimiser."""
        return (
            isinstance(self.optimizer_choice.kind, str)
            and type(self).configure_optimizers is Method.configure_optimizers
        )

    def _example_memories(self) -> list[ExampleMemory]:
        return [module for module in self.modules() if isinstance(module, ExampleMemory)]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Method":
        raise CllightError("a method holds its data and its loop, so it cannot be copied; copy self.net for a teacher")
