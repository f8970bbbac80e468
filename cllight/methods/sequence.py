"""One ``fit`` for a whole sequence of tasks: when a task starts and ends, and what is recorded about it."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Literal

import torch
from torch import Tensor

from cllight import machine
from cllight.callbacks.base import TaskCallback
from cllight.callbacks.diagnostics import Diagnostics
from cllight.data.examples import Examples
from cllight.data.stream import Task, TaskStream
from cllight.engine.schedule import Cursor, Schedule
from cllight.errors import DivergedError, require
from cllight.memory.base import TensorList
from cllight.memory.replay import ExampleMemory
from cllight.methods.network import TaskNetwork
from cllight.model.statistics import measure_statistics, scratch_statistics
from cllight.networks.classifier import Statistics
from cllight.pictures import Curves
from cllight.seeding import reseed

STATISTICS_EXAMPLES, STATISTICS_BATCH = 512, 128


class TaskSequence(TaskNetwork):
    """The life cycle of a method.

    Args:
        epochs: The most epochs a task takes.
        lr: The learning rate each task starts with.
        schedule: ``plateau`` divides the rate when the validation loss stalls, stops below ``min_lr`` and restores
            the best weights.
        patience: Epochs without a lower validation loss before the rate is divided.
        lr_divisor: What the rate is divided by.
        min_lr: The rate below which a task stops.
        diagnostics: Compare the forgetting that the NTK theory predicts with what happens.
    """

    final_task = False  # set where nothing will be learnt afterwards, so that memories need no update
    too_high = "--model.lr"  # what to lower if training diverges

    def __init__(
        self,
        epochs: int = 2,
        lr: float = 1e-3,
        schedule: Literal["constant", "cosine", "plateau"] = "constant",
        patience: int = 6,
        lr_divisor: float = 2.0,
        min_lr: float = 1e-5,
        diagnostics: Diagnostics | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.schedule = Schedule(schedule, epochs, lr, patience, lr_divisor, min_lr)
        self.cursor = Cursor(torch.initial_seed())
        self.history: list[dict[str, Any]] = []
        self.measurements: dict[str, Any] = {}  # whatever is put here joins the task's entry in results.json
        self.notes: list[str] = []
        self.repeats_notes = False  # a learner's every task is a command of its own, whose user must be told again
        self.score_tasks: Callable[[], list[float | None]] | None = None  # a learner's stand-in for the test sets
        self.best, self.diagnostics = TensorList(), diagnostics

    # What a method may override

    def accept(self, stream: TaskStream) -> None:
        """Refuse a kind of task sequence that the method cannot learn. The data may not have been read yet."""

    def build(self) -> None:
        """Make memories and check settings, once the network and the tasks exist."""

    def prepare_task(self) -> None:
        """Derive what the steps need from the memories. Runs before a task's first step, and again on resuming."""

    def prepare_epoch(self) -> None:
        """Runs before each epoch."""

    def on_task_start(self) -> None:
        """After the callbacks' hook of this name."""

    def on_task_end(self) -> None:
        """After the callbacks' hook of this name."""

    def on_rate_change(self) -> None:
        """After an epoch at whose end the learning rate fell."""

    def training_examples(self) -> Examples:
        return self.task.train

    def needs_training(self) -> bool:
        return True

    def stored_examples(self) -> int:
        """How many examples of past tasks the coming task will read."""
        return 0

    def remembered_images(self, task: int) -> Tensor | None:
        """Images of an old task from which to measure its batch-norm statistics again."""
        return None

    def restorable(self) -> list[Tensor]:
        """What goes back to its value at the best epoch."""
        raise NotImplementedError

    def curves(self) -> dict[str, Curves]:
        """Pictures for TensorBoard and the run folder, by file name."""
        return {}

    def epoch_means(self) -> dict[str, float] | None:
        """What the steps recorded, or None if the epoch was cut short."""
        raise NotImplementedError

    # What a method may use

    @property
    def task(self) -> Task:
        return self.stream.tasks[min(self.cursor.task, len(self.stream.tasks) - 1)]

    @property
    def rate(self) -> float:
        return self.schedule.lr * self.cursor.rate

    def notify(self, note: str) -> None:
        """Tell the user once, now and in results.json."""
        told = [] if self.repeats_notes else [earlier for record in self.history for earlier in record["notes"]]
        if note not in self.notes and note not in told:
            self.notes.append(note)
            if self.trainer.is_global_zero:
                logging.getLogger("cllight").warning(note)

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        if hasattr(self, "net"):
            return
        stream = getattr(self.trainer, "datamodule", None)
        assert isinstance(stream, TaskStream), "a method is fitted on a TaskStream"
        held_out = self.schedule.kind != "plateau" or len(stream.tasks[-1].validation)
        require(held_out, "the plateau schedule needs held-out data: set --data.validation, to 0.05 for example")
        machine.reset_peak_memory(self.trainer.strategy.root_device)
        self.attach(stream)
        # Lightning converts only after loading, which would round a float64 checkpoint.
        self.trainer.precision_plugin.convert_module(self)

    def attach(self, stream: TaskStream) -> None:
        self.accept(stream)
        reseed("weights", self.cursor.seed)
        self.build_network(stream)
        self.build()

    def get_extra_state(self) -> Any:
        return {
            "cursor": asdict(self.cursor),
            "history": self.history,
            "notes": self.notes,
            "measured": self.measurements,
        }

    def set_extra_state(self, state: Any) -> None:
        self.cursor, self.history = Cursor(**state["cursor"]), state["history"]
        self.notes, self.measurements = state["notes"], state["measured"]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.pop("loops", None)  # the cursor says where the run is
        if self.cursor.epoch == 0:
            checkpoint["optimizer_states"] = []

    def on_fit_start(self) -> None:
        self._prepared = False
        self.widen_memories()
        self._pass_untrained_tasks()

    def on_train_epoch_start(self) -> None:
        if not self._prepared:
            self._start_task()
        self.prepare_epoch()
        reseed("epoch", self.cursor.seed, self.cursor.task, self.cursor.epoch)

    def on_train_epoch_end(self) -> None:
        metrics, cursor = self.epoch_means(), self.cursor
        if metrics is None:
            self.trainer.should_stop = True  # the epoch would begin again from weights that are half way through it
            return
        if len(self.task.validation):
            loss, accuracy = self._validate_as_tested()
            metrics |= {"validation/loss": loss, "validation/accuracy": accuracy}
        self._require_finite(metrics)
        metrics["lr"] = self.rate
        self.trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        best_before, rate_before = cursor.best_loss, cursor.rate
        task_is_over = self.schedule.advance(cursor, metrics.get("validation/loss", math.inf))
        if cursor.best_loss < best_before:
            self.best.replace(tensor.detach().clone() for tensor in self.restorable())
        if cursor.rate != rate_before:
            self.on_rate_change()
        self._call("on_epoch_recorded", metrics)
        cursor.train_seconds += self._lap()
        if not task_is_over:
            self._call("on_resumable")
            return
        self._end_task()
        self._pass_untrained_tasks()

    def _pass_untrained_tasks(self) -> None:
        while self.cursor.task < self.stream.stop and not self.cursor.epoch and not self.needs_training():
            self._start_task()
            self.cursor.step += 1  # gives the task its own place in the logs
            self._end_task()
        self.trainer.should_stop |= self.cursor.task >= self.stream.stop

    def validate(self) -> tuple[float, float]:
        return self.evaluate(self.cursor.task, self.task.validation)

    @torch.no_grad()
    def _validate_as_tested(self) -> tuple[float, float]:
        """Running statistics that dropout has inflated would misjudge which epoch is best."""
        if self.batch_statistics or not self.net.noisy_statistics:
            return self.validate()
        with scratch_statistics(self.net):
            self._measure_shared_statistics()
            return self.validate()

    # The boundaries

    def _start_task(self) -> None:
        self._lap_started, self.active_task = time.perf_counter(), self.cursor.task
        with self._boundary("start"):
            if self.cursor.epoch == 0:
                self.cursor.stored_examples = self.stored_examples()
                self._call("on_task_start")
                self.on_task_start()
                self._agree_across_ranks()
            self.prepare_task()
        self._prepared = True
        self.cursor.boundary_seconds += self._lap()

    def _end_task(self) -> None:
        cursor = self.cursor
        with self._boundary("end"):
            if len(self.best):
                torch._foreach_copy_(self.restorable(), list(self.best))
                self.best.replace([])
            self._measure_statistics()
            if not self.final_task:
                self._call("on_task_end")
                self.on_task_end()
            self._agree_across_ranks()
            cursor.boundary_seconds += self._lap()
            scores = self._scores()
        test_seconds = self._lap()
        state = [value for name, value in self.state_dict().items() if not name.startswith(("net.", "diagnostics."))]
        record = {
            "name": self.task.name,
            "epochs": cursor.epoch,
            "steps": cursor.task_steps,
            "train_seconds": cursor.train_seconds,
            "boundary_seconds": cursor.boundary_seconds + test_seconds,
            "test_seconds": test_seconds,
            "stored_examples": cursor.stored_examples,
            "examples_kept": self.stored_examples(),
            "state_bytes": sum(value.nbytes for value in state if isinstance(value, Tensor)),
            "measurements": self.measurements,
            "notes": self.notes,
        }
        self.history.append(record | scores | machine.peak_memory(self.device))
        self.cursor, self.measurements, self.notes, self._prepared = cursor.next_task(), {}, [], False
        self._call("on_resumable")
        self.history[-1]["boundary_seconds"] += self._lap()
        self._call("on_task_recorded")

    @contextmanager
    def _boundary(self, side: str) -> Iterator[None]:
        reseed(side, self.cursor.seed, self.cursor.task)
        with torch.no_grad():
            yield

    def _measure_statistics(self) -> None:
        if self.net.norms and self.has_task_heads and not self.mixes_tasks:
            self._measure_task_statistics()
        elif self.net.noisy_statistics:
            self._measure_shared_statistics()

    def _measure_task_statistics(self) -> None:
        sample = self.task.train.sample(STATISTICS_EXAMPLES)
        batches = (batch.x for batch in sample.batches(STATISTICS_BATCH))
        self.statistics.measure(self.net, self.cursor.task, self, batches)
        for task in range(self.cursor.task):
            if (images := self.remembered_images(task)) is not None:
                self.statistics.measure(self.net, task, self, [images[:STATISTICS_EXAMPLES]])

    def _measure_shared_statistics(self) -> None:
        """On half new and half remembered examples, where training mixed the two."""
        x = self.training_examples().sample(STATISTICS_EXAMPLES)[:].x
        for memory in self.modules() if self.mixes_tasks else ():
            if isinstance(memory, ExampleMemory) and len(memory):
                slots = memory.draw(len(x)).repeat(-(-len(x) // len(memory)))[: len(x)]
                x = torch.stack([x, memory[slots].x], dim=1).flatten(0, 1)
        measure_statistics(self.net, self, x.tensor_split(-(-len(x) // STATISTICS_BATCH)))

    def _scores(self) -> dict[str, list[float | None]]:
        seen = list(enumerate(self.stream.tasks[: self.cursor.task + 1]))
        last = len(seen) == self.stream.stop

        def accuracies(split: str, first: int = 0, statistics: Statistics | None = None) -> list[float | None]:
            sets = [(index, getattr(task, split)) for index, task in seen[first:]]
            return [self.evaluate(index, each, statistics)[1] if len(each) else None for index, each in sets]

        scores = {"accuracy": self.score_tasks() if self.score_tasks else accuracies("test")}
        if self.batch_statistics and self.net.norms:
            # ACC and BWT need only the diagonal and the last row.
            scores["stored_statistics_accuracy"] = accuracies("test", 0 if last else -1, "stored")
        if last and all(len(task.validation) for _, task in seen):
            scores["validation_accuracy"] = accuracies("validation")
        return scores

    def _agree_across_ranks(self) -> None:
        """Every rank did the same boundary work, but GPUs may round it differently. Take the first rank's memories."""
        if self.trainer.world_size == 1:
            return
        state, device = self.state_dict(), self.device
        memories = {
            name: value.cpu()
            for name, value in state.items()
            if isinstance(value, Tensor) and not name.startswith("net.")
        }
        # A timm body takes the lack of its description for a checkpoint of the first format.
        descriptions = {name: value for name, value in state.items() if name.endswith("._extra_state")}
        self.load_state_dict(descriptions | self.trainer.strategy.broadcast(memories), strict=False)
        self.to(device)

    def _require_finite(self, metrics: dict[str, float]) -> None:
        losses = [value for name, value in metrics.items() if "loss" in name]
        size = torch.stack([tensor.detach().sum() for tensor in self.weights]).sum()
        if not math.isfinite(sum(losses) + size.item()):
            place = f"task {self.cursor.task + 1}, epoch {self.cursor.epoch + 1}"
            raise DivergedError(f"training diverged in {place}: the loss is not finite. Lower {self.too_high}")

    def _lap(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        started, self._lap_started = self._lap_started, time.perf_counter()
        return self._lap_started - started

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in [*self.trainer.callbacks, self.diagnostics]:  # type: ignore[attr-defined]
            if isinstance(callback, TaskCallback):
                getattr(callback, hook)(self, *arguments)
