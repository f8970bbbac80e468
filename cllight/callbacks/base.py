"""The hooks of a task sequence, and what they may use of the method."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple, Protocol

from lightning.pytorch import Callback
from torch import Tensor

from cllight.autograd.gradient import Gradient
from cllight.cursor import Cursor
from cllight.data.base import Stream, Task
from cllight.model import TaskModel
from cllight.pictures import Curves, Points

TrialKind = Literal["network", "body", "rerun"]  # what is linearised; in a rerun, nothing


class Descent(NamedTuple):
    """How the present task is trained."""

    drift_penalty: float
    lr: float
    plain_steps: int | None  # how many it takes, if they are plain SGD at a constant rate


class Outcome(NamedTuple):
    """Of a trial: the coming task, learnt in advance and taken back."""

    outputs: Tensor
    accuracy: list[float | None]  # on each task so far


class MethodView(Protocol):
    """The part of ``cllight.methods.Method`` that boundary work needs."""

    model: TaskModel
    stream: Stream
    measurements: dict[str, Any]

    @property
    def cursor(self) -> Cursor: ...

    @property
    def task(self) -> Task: ...

    @property
    def history(self) -> list[dict[str, Any]]: ...

    @property
    def last_step_of_epoch(self) -> bool: ...

    def notify(self, note: str) -> None: ...

    def record(self, name: str, value: Tensor) -> Tensor: ...

    def descent(self) -> Descent: ...

    def learn_in_advance(self, kind: TrialKind, watcher: object, read: Callable[[], Tensor]) -> Outcome: ...

    def probe_images(self) -> Tensor | None: ...


class TaskCallback(Callback):
    """A Lightning callback with hooks for tasks. They run on every rank, without gradients, and with the same seed."""

    def on_task_start(self, method: Any) -> None:
        """Before the task's first phase."""

    def on_task_ready(self, method: Any) -> None:
        """Later still, after the method's own ``on_task_start`` and ``prepare_task``."""

    def on_task_end(self, method: Any) -> None:
        """After its last phase, and before testing."""

    def on_epoch_recorded(self, method: Any, metrics: dict[str, float]) -> None:
        """After an epoch and its validation."""

    def on_resumable(self, method: Any) -> None:
        """Between epochs, phases and tasks, whenever a run could continue from the method's state."""

    def on_task_recorded(self, method: Any) -> None:
        """After the task is in ``method.history``."""


class Updates(NamedTuple):
    """What a phase's steps do."""

    trained: Sequence[Tensor]
    linear: bool  # whether an update is a sum of gradients, as under SGD; Adam rescales each entry
    follows_gradient: bool  # whether its length grows with the gradient's, as under SGD with any settings
    lr: float  # the highest starting rate


class Part(TaskCallback):
    """A piece of a method, such as its projection. It acts once it is one of the method's attributes."""

    def build(self, method: MethodView) -> None:
        """After the method's own ``build``."""

    def trained_among(self, method: MethodView, parameters: list[Tensor]) -> list[Tensor]:
        return parameters

    def prepare_phase(self, method: MethodView, updates: Updates) -> None:
        """Before a phase's first step, and again on resuming."""

    def regularise(self, method: MethodView, gradient: Gradient) -> None:
        """In the stage of this name, after weight decay."""

    def constrain(self, method: MethodView, gradient: Gradient) -> None:
        """In the stage of this name."""

    def updating(self, method: MethodView) -> AbstractContextManager[None]:
        """Surrounds the optimiser's step."""
        return nullcontext()

    def curves(self, method: MethodView) -> dict[str, Curves | Points]:
        """Pictures for TensorBoard and the run folder, by file name."""
        return {}
