"""One ``fit`` for a whole sequence: Lightning runs epochs, and this decides what each epoch is."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from cllight.accelerate.graphs import StepGraphs
from cllight.callbacks.base import TaskCallback
from cllight.cursor import Cursor
from cllight.engine import anytime, caching, records, slips, statistics
from cllight.engine.contract import Learning
from cllight.engine.idle_hooks import skip_idle_hooks
from cllight.engine.new_classes import widen_memories
from cllight.engine.own_state import OwnState
from cllight.engine.phases import Phase, Solve, Train
from cllight.engine.training import Training, epoch_steps
from cllight.errors import DivergedError, require
from cllight.internals import copy_all_, count_step
from cllight.memory import TensorList
from cllight.model.evaluation import Score
from cllight.precision import without_tf32
from cllight.seeding import generator, reseed


class TaskLoop:
    """``best`` holds the weights of the phase's best epoch. It is the method's module, so that it is saved."""

    own_state: OwnState  # once the method is built

    def __init__(self, method: Learning, best: TensorList, cuda_graphs: bool) -> None:
        self.method, self.best, self.cuda_graphs = method, best, cuda_graphs
        self.module = cast(LightningModule, method)
        self.cursor = Cursor(torch.initial_seed())
        self.history: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self.training: Training | None = None  # the phase whose epoch comes next
        self.saved_optimisation: list[dict[str, Any]] | None = None  # from a checkpoint, for the phase it was in
        self.classes_when_saved: int | None = None  # where a checkpoint had fewer than there are now
        self.inside_epoch = False
        self.graphs: StepGraphs | None = None
        self._metrics: dict[str, float] | None = None
        self._prepared = False  # whether ``prepare_task`` has run for the present task, in this fit
        self._phase_count = 0
        self._lap_started = time.perf_counter()
        # A learner sets these:
        self.repeats_notes = False  # each of its tasks is a command of its own, whose user must be told again
        self.score_tasks: Callable[[], records.Scores] | None = None  # in place of the usual tests
        self.updates_memories = True  # a forecast learns nothing afterwards, and so need not

    @property
    def _seed(self) -> int:
        return self.cursor.seed

    # What Lightning's hooks call

    @without_tf32()
    def start(self) -> None:
        alone_on_gpu = self.method.device.type == "cuda" and self.method.trainer.world_size == 1
        self.graphs = StepGraphs() if self.cuda_graphs and alone_on_gpu else None
        require(
            not self.inside_epoch,
            "this method was stopped inside an epoch, so it cannot go on: make a new one, and give it a ckpt_path",
        )
        if self.training and self.cursor.epoch:  # an earlier fit stopped between two epochs
            self.saved_optimisation = self.training.optimisation.state()
        self.training, self._prepared = None, False
        if self.classes_when_saved:
            self.method.model.find_layers()
            widen_memories(self.module, self.method.model, self.classes_when_saved, len(self.method.stream.classes))
            self.classes_when_saved = None
        self._go_to_next_training()

    def next_batches(self) -> Sequence[Tensor]:
        if not self.training:
            return [torch.empty(0)]  # Lightning asks even when the run has finished
        random = generator("order", self._seed, self.cursor.task, self.cursor.task_epochs)
        return epoch_steps(self.method.stream, self.training.examples, random, self.training.is_on_stream)

    def begin_epoch(self) -> None:
        assert self.training
        self.training.begin_epoch()
        skip_idle_hooks(self.module, self.method.model.settings.fast_paths)
        self.inside_epoch, self._metrics = True, None
        reseed("epoch", self._seed, self.cursor.task, self.cursor.task_epochs)

    def take_step(self, positions: Tensor, index: int) -> None:
        assert self.training
        self.training.take_step(positions, index, int(self.method.trainer.num_training_batches))
        count_step(self.method.trainer)
        if anytime.count_images(self.training, len(positions), index):
            self.cursor.train_seconds += self._lap()
            anytime.score_now(self.training)
            seconds = self._lap()
            self.cursor.test_seconds += seconds
            self.cursor.boundary_seconds += seconds

    def epoch_metrics(self) -> dict[str, float] | None:
        """Measured once, as soon as the last step is taken, so that callbacks see them. None before that."""
        assert self.training
        if self._metrics is None and self.training.steps_this_epoch >= self.method.trainer.num_training_batches:
            self._metrics = self._measure_epoch(self.training)
        return self._metrics

    @without_tf32()
    def end_epoch(self) -> None:
        metrics, cursor, training = self.epoch_metrics(), self.cursor, self.training
        if metrics is None or training is None:
            self.method.trainer.should_stop = True  # the epoch would begin again from weights half way through it
            return
        best_before, rates_before = cursor.best_loss, (cursor.rate, training.optimisation.rates)
        phase_is_over = training.schedule.advance(cursor, metrics.get("validation/loss", math.inf))
        if not phase_is_over:
            training.optimisation.advance("epoch", cursor.epoch, metrics)
        if cursor.best_loss < best_before:
            self.best.replace(tensor.detach().clone() for tensor in self.method.restorable())
        if (cursor.rate, training.optimisation.rates) != rates_before:
            self.method.on_rate_change()
        self.inside_epoch = False
        self._log(metrics)
        self._call("on_epoch_recorded", metrics)
        cursor.train_seconds += self._lap()
        if phase_is_over:
            self._end_phase()
            self._go_to_next_training()
        else:
            self._call("on_resumable")

    def notify(self, note: str) -> None:
        told = [] if self.repeats_notes else [earlier for record in self.history for earlier in record["notes"]]
        if note not in self.notes and note not in told:
            self.notes.append(note)
            if self.method.trainer.is_global_zero:
                logging.getLogger("cllight").warning(note)

    # Epochs

    @without_tf32()
    def _measure_epoch(self, training: Training) -> dict[str, float]:
        metrics = training.epoch_means()
        if len(self.method.task.validation):
            metrics["validation/loss"], metrics["validation/accuracy"] = self._validate(training)
        self._require_finite(metrics)
        metrics["lr"] = training.latest_rate
        self._publish(metrics)
        return metrics

    def _publish(self, metrics: dict[str, float]) -> None:
        self.method.trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})

    def _log(self, metrics: dict[str, float]) -> None:
        for logger in self.method.trainer.loggers:
            logger.log_metrics(metrics, self.cursor.step)

    @torch.no_grad()
    def _validate(self, training: Training) -> Score:
        with statistics.as_at_task_end(training):
            return self.method.validate()

    def _require_finite(self, metrics: dict[str, float]) -> None:
        losses = [value for name, value in metrics.items() if "loss" in name]
        size = torch.stack([tensor.detach().sum() for tensor in self.method.trained]).sum()
        if not math.isfinite(sum(losses) + size.item()):
            place = f"task {self.cursor.task + 1}, epoch {self.cursor.epoch + 1}"
            advice = f"Lower {self.method.what_to_lower()}"
            raise DivergedError(f"training diverged in {place}: the loss is not finite. {advice}")

    # Phases

    def _go_to_next_training(self) -> None:
        """Start tasks and solve phases, until there is one to train or the sequence is over."""
        while not self.training and self._has_tasks_left():
            if not self._prepared:
                self._start_task()
            phases = self._phases()
            self._phase_count = len(phases)
            phase = phases[self.cursor.phase] if self.cursor.phase < len(phases) else Solve(lambda: None)
            if isinstance(phase, Train):
                self._begin_training(phase)
            else:
                with self._boundary("solve", self.cursor.phase):
                    phase.run()
                    self._settle()
                self._end_phase()
        self.method.trainer.should_stop |= self.cursor.task >= self.method.stream.stop

    def _phases(self) -> Sequence[Phase]:
        with self._boundary("phases"):
            phases = self.method.phases()
        known = isinstance(phases, list | tuple) and all(isinstance(phase, Train | Solve) for phase in phases)
        require(known, "phases must return a list of Train and Solve")
        return phases

    def _has_tasks_left(self) -> bool:
        return self.cursor.task < self.method.stream.stop

    def _begin_training(self, phase: Train) -> None:
        if not self.method.model.net.training:  # a boundary ran the whole network in eval mode, and left it so
            self.method.model.net.train()
        self.training = Training(self.method, phase, self.cursor, self.graphs)
        epochs = self.training.schedule.epochs
        first = self.cursor.task == 0 and self.method.schedule.first_epochs is not None
        advice = "give the phase epochs=1" if phase.epochs else f"set --model.{'first_' * first}epochs 1"
        require(
            epochs == 1 or not (self.method.stream.online and self.training.is_on_stream),
            f"an online stream is seen once, but this would train on it for {epochs} epochs: "
            f"{advice}, or --data.online false",
        )
        # Joint training may take in later tasks.
        self.method.model.heads.reached = max(self.cursor.task, int(self.training.examples.tasks.max()))
        self.training.prepare(self.saved_optimisation)
        self.saved_optimisation = None
        self.cursor.boundary_seconds += self._lap()

    def _end_phase(self) -> None:
        if len(self.best):
            with torch.no_grad():
                copy_all_(self.method.restorable(), list(self.best))
            self.best.replace([])
        self.training, self.method.model.heads.reached = None, self.cursor.task
        if self.cursor.phase + 1 < self._phase_count:
            self.cursor.enter_next_phase()
            self.cursor.boundary_seconds += self._lap()
            self._call("on_resumable")
        else:
            self._end_task()

    # Tasks

    def _start_task(self) -> None:
        method, cursor = self.method, self.cursor
        self._lap_started = time.perf_counter()
        method.model.current = method.model.current._replace(task=cursor.task)
        method.model.heads.trained_on.zero_()
        method.model.heads.reached = cursor.task
        caching.begin_task(method, self._is_stepping)
        is_new = not cursor.started
        if is_new:
            with self._boundary("start"):
                cursor.stored_examples = int(method.stored_examples())
                self._call("on_task_start")
                method.on_task_start()
                self._settle()
            cursor.started = True
        parameters = set(self.module.parameters())
        with self._boundary("prepare"), self.own_state.deriving():
            method.prepare_task()
        for name, parameter in self.module.named_parameters():
            lasts = parameter in parameters or not parameter.requires_grad
            require(lasts, f"prepare_task runs again on resuming, so make {name} in on_task_start or build")
        self._prepared = True
        if is_new:
            with self._boundary("ready"):
                self._call("on_task_ready")

    def _is_stepping(self) -> bool:
        training = cast(TaskLoop, self.module.loop).training  # which may be a trial's
        return training is not None and training.recorded is not None

    def _end_task(self) -> None:
        method, cursor = self.method, self.cursor
        with self._boundary("end"):
            self._measure_statistics()
            if self.updates_memories:
                self._call("on_task_end")
                method.on_task_end()
            self._settle()
            cursor.boundary_seconds += self._lap()
            if self.score_tasks:
                scores = {"accuracy": self.score_tasks()}
            else:
                scores = records.scored_row(method.stream, cursor.task, method.evaluate)
            scores |= records.further_scores(method)
        anytime.note_missing_curve(method, cursor)
        self.history.append(
            records.task_record(method, cursor, self.own_state, self._lap()) | scores | {"notes": self.notes}
        )
        cursor.step += not cursor.task_steps  # gives a task without steps its own place in the logs
        self.cursor, self.notes, self._prepared, method.measurements = cursor.next_task(), [], False, {}
        self._call("on_resumable")
        self.history[-1]["boundary_seconds"] += self._lap()
        self._call("on_task_recorded")

    def _measure_statistics(self) -> None:
        """A network that is never trained keeps its statistics, so that its features mean the same in every task."""
        if self.cursor.task_steps or any(record["steps"] for record in self.history):
            statistics.measure_at_task_end(self.method)

    @contextmanager
    def _boundary(self, name: str, *place: int) -> Iterator[None]:
        """A method's own work, which may change the network."""
        self.method.model.find_layers()
        reseed(name, self._seed, self.cursor.task, *place)
        try:
            with torch.no_grad():
                yield
        except RuntimeError as error:
            if "does not require grad" in str(error):
                error.add_note("A boundary runs without gradients: take them inside `with torch.enable_grad():`")
            raise
        self.method.model.find_layers()

    def _settle(self) -> None:
        """New modules join the device. GPUs may round a boundary differently, so all take the first rank's state."""
        module, net, device = self.module, self.method.model.net, self.method.device
        require(module.net is net, "self.net cannot be replaced; change its body or its head instead")
        slips.check_modules(module, self.method.parts)
        if module.trainer.world_size > 1:
            tensors = {name: value for name, value in module.state_dict().items() if isinstance(value, Tensor)}
            state = {name: value.cpu() for name, value in tensors.items() if not name.startswith("net.")}
            module.load_state_dict(module.trainer.strategy.broadcast(state), strict=False)
        module.to(device)
        if net.gain.dtype == torch.float64:
            module.double()

    def _lap(self) -> float:
        if self.method.device.type == "cuda":
            torch.cuda.synchronize()
        started, self._lap_started = self._lap_started, time.perf_counter()
        return self._lap_started - started

    def _listeners(self) -> list[Any]:
        return [*self.method.trainer.callbacks, *self.method.parts]  # type: ignore[attr-defined]

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self._listeners():
            if isinstance(callback, TaskCallback):
                getattr(callback, hook)(self.method, *arguments)
