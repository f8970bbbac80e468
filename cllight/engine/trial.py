"""Learn the coming task on a linearised network, by the method's own steps, and then take everything back."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from cllight.attributes import setting
from cllight.callbacks.base import Outcome, TrialKind
from cllight.engine import records
from cllight.engine.bookmarks import bookmark_draws, bookmark_everything
from cllight.engine.loop import TaskLoop
from cllight.engine.phases import Phase, Solve, Train
from cllight.errors import require
from cllight.internals import as_if_fitting
from cllight.networks import Backbone
from cllight.ntk.linearised import Expansion
from cllight.seeding import derive_seed

ONLY_BODY = "so only the body can be linearised"


class Trial(TaskLoop):
    """The loop for one task, which reports to nobody. Its own seed keeps it from the run's batches and dropout."""

    def __init__(self, real: TaskLoop, kind: TrialKind, watcher: object) -> None:
        super().__init__(real.method, real.best, cuda_graphs=False)
        self.real, self.kind, self.own_state = real, kind, real.own_state
        self.cursor = replace(real.cursor)
        self.history, self._prepared, self._has_ended = real.history, True, False
        method, net = self.method, self.method.model.net
        self.expansion = Expansion(net, () if kind == "network" else (net.expansion, net.head))
        # Only the method's own callbacks. The user's, and any of Lightning's, may log, save or stop.
        own = self.module.configure_callbacks()
        kinds = set(map(type, own if isinstance(own, list | tuple) else [own]))
        kinds = {each for each in kinds if not each.__module__.startswith("lightning.")}
        self.callbacks = [callback for callback in super()._listeners() if type(callback) in kinds]
        self.parts = [part for part in method.parts if part is not watcher]
        self.choosing: set[Tensor] = set()

    @property
    def _seed(self) -> int:
        return derive_seed("trial", self.cursor.seed)

    def run(self, read: Callable[[], Tensor]) -> Outcome:
        """``read`` is called where callbacks would see the task's end."""
        method = self.method
        with self._taken_back(), self._linearised():
            with self._boundary("look"):
                self.choosing = self._without_jacobian()
            self._go_to_next_training()
            while self.training:
                self._run_epoch()
            with self._boundary("end"):
                self._measure_statistics()
                outputs = read()
                # What is kept for later tasks cannot change this one's answers, and may be dear.
                if method.has_own_test_rule or method.acts_at_task_end:
                    self._call("on_task_end")
                    method.on_task_end()
                self._settle()
                return Outcome(outputs, records.accuracies(method, "test"))

    @contextmanager
    def _taken_back(self) -> Iterator[None]:
        method, body = self.method, self.method.model.net.body
        left_out = [self.real, self.own_state, method.stream, method.trainer]
        left_out += [body.pretrained] if isinstance(body, Backbone) and body.frozen else []
        home = type(method).__module__.partition(".")[0]
        marks = bookmark_draws(method.device), bookmark_everything([method, *self.callbacks], home, left_out)
        try:
            vars(method).update(loop=self, log=lambda *_, **__: None)
            yield
        finally:
            for go_back in marks:
                go_back()

    @contextmanager
    def _linearised(self) -> Iterator[None]:
        def require_whole_pass(*_: Any) -> None:
            whole = self.kind != "network" or self.expansion.is_running or not self.expansion.anchors
            require(whole, f"this method runs the head apart from the body, {ONLY_BODY}")

        model = self.method.model
        with (
            model.net.head.register_forward_pre_hook(require_whole_pass),
            self.expansion.installed(),
            setting([model], expansion=None if self.kind == "rerun" else self.expansion),
        ):
            yield

    def _phases(self) -> Sequence[Phase]:
        """A head that is solved on the moved features would be applied, linearised, to the features at the start."""
        phases = super()._phases()
        refits = any(isinstance(first, Train) and isinstance(then, Solve) for first, then in pairwise(phases))
        require(not refits or self.kind != "network", f"this method solves after it trains, {ONLY_BODY}")
        return phases

    def _begin_training(self, phase: Train) -> None:
        super()._begin_training(phase)
        if self.kind != "rerun":
            # Frozen weights too, since an adapter may be merged into them.
            weights = [*self.method.trained, *self.method.model.net.parameters()]
            self.expansion.anchor(weight for weight in weights if weight not in self.choosing)

    @torch.enable_grad()
    def _without_jacobian(self) -> set[Tensor]:
        """Weights that only make choices, as prompts' keys do. They act as they are, or no choice could change."""
        model = self.method.model
        weights, total = [weight for weight in model.net.parameters() if weight.requires_grad], torch.zeros(())
        for training in (False, True):
            with model.net.mode(dropout=training):
                total = total + model.net(model.example.to(self.method.device)).sum()
        if not total.requires_grad:
            return set(weights)
        slopes = torch.autograd.grad(total, weights, allow_unused=True)
        return {weight for weight, slope in zip(weights, slopes, strict=True) if slope is None}

    def _run_epoch(self) -> None:
        """Through Lightning's hooks, which a method may have overridden."""
        assert self.training
        module, batches = self.module, self.next_batches()[: self.training.batches]
        with torch.enable_grad(), as_if_fitting(module.trainer, self.training.schedule.epochs, len(batches)):
            self._lightning_hook("on_train_epoch_start")
            for index, positions in enumerate(batches):
                self._lightning_hook("on_train_batch_start", positions, index)
                module.training_step(positions, index)
                self._lightning_hook("on_train_batch_end", {}, positions, index)
            self._lightning_hook("on_train_epoch_end")

    def _lightning_hook(self, hook: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(self.module.trainer, self.module, *arguments)
        getattr(self.module, hook)(*arguments)

    # What the real loop does besides training

    def take_step(self, positions: Tensor, index: int) -> None:
        assert self.training
        self.training.take_step(positions, index, self.training.batches)

    def notify(self, note: str) -> None:
        """The run itself will."""

    def _publish(self, metrics: dict[str, float]) -> None:
        pass

    def _log(self, metrics: dict[str, float]) -> None:
        pass

    def _listeners(self) -> list[Any]:
        return [*self.callbacks, *self.parts]

    def _has_tasks_left(self) -> bool:
        return not self._has_ended

    def _end_task(self) -> None:
        self._has_ended = True
