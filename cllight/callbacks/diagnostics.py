"""Set the NTK theory's predictions beside what training really does."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from cllight.callbacks.base import MethodView, Part, TrialKind
from cllight.callbacks.probes import task_eigenmodes
from cllight.errors import CllightError, require, require_non_negative, require_positive
from cllight.internals import own_buffers
from cllight.linalg import count_to_reach
from cllight.memory.base import Memory, TensorList
from cllight.model import MASKED_LOGIT
from cllight.ntk import (
    NewTask,
    Training,
    agreement,
    coupling,
    energy_by_mode,
    predict_sequence,
    principal_angles,
    split_drift,
)
from cllight.ntk.kernels import head_gram
from cllight.pictures import Curves, Points

ENERGY_MODES = 100  # the most modes in the energy curve
MOST_ENERGY = 0.9  # the share of a drift for which modes are counted
POOR_COSINE = 0.5  # centred; below it, a linearised trial is said to have missed


class Diagnostics(Memory, Part):
    """Before each task, predict the drift on old tasks' probes; after it, measure the real one. Training is unchanged.

    Args:
        probes: Images watched for each task. A method's own probes are used if it has them.
        k: The size of the vulnerable subspace.
        kernel: The kernel behind the modes, the angles and ‖K_AB‖.
        predict: The kernels for the paper's formula. An empty list skips prediction.
        ridge: λ of the NTK paper's Proposition 1. By default the run's own ``drift_penalty``.
        finite_time: Also predict the very steps that the run takes: by a formula where they are plain SGD at a
            constant rate, and by the default trial.
        examples: The most new examples that a formula uses. By default all.
        trials: Learn each task in advance, by the method's own steps, with the whole ``network`` or only its ``body``
            linearised. A ``rerun`` linearises nothing, and so shows what other batches and dropout alone change.
            By default ``network``, or failing that ``body``; none if plain SGD trains only the head.
    """

    def __init__(
        self,
        probes: int = 50,
        k: int = 10,
        kernel: Literal["last_layer", "network"] = "last_layer",
        predict: tuple[Literal["last_layer", "network"], ...] = ("last_layer",),
        ridge: float | None = None,
        finite_time: bool = True,
        examples: int | None = None,
        trials: tuple[Literal["network", "body", "rerun"], ...] | None = None,
    ) -> None:
        super().__init__()
        require_positive(probes=probes, k=k, examples=examples)
        require_non_negative(ridge=ridge or 0)
        self.probe_count, self.k, self.kernel = probes, k, kernel
        self.kernels, self.ridge, self.finite_time, self.examples = predict, ridge, finite_time, examples
        require(set(trials or ()) <= set(get_args(TrialKind)), f"trials are network, body or rerun, not {trials}")
        self.trials = trials
        self.probes = TensorList()  # for each task
        self.first = TensorList()  # the first task's logits and modes when it was learnt
        self.before, self.realised = TensorList(), TensorList()  # the logits at this task's start; the last drift
        self.predicted = Memory()

    @contextmanager
    def _aside(self, method: MethodView) -> Iterator[None]:
        device = method.model.net.gain.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield

    def _logits(self, method: MethodView, task: int) -> Tensor:
        """Other tasks' heads are set to zero."""
        with method.model.inference(task, "stored"):
            return method.model(self.probes[task]) * ~method.model.heads.unused[task]

    def on_task_start(self, method: MethodView) -> None:
        old = range(method.task.index)
        if not old:
            return
        self.before.replace(self._logits(method, task) for task in old)
        own_buffers(self.predicted).clear()
        with self._aside(method):
            new = method.task.train.sample(self.examples)[:]
        method.measurements["coupling"] = [self._coupling(method, x, new.x[: self.probe_count]) for x in self.probes]
        if self.kernels and method.model.net.norms:
            method.notify("no prediction by formula: it holds batch norm's statistics fixed, and training moves them")
            return
        heads = method.model.heads
        seen = method.stream.seen_outputs(method.task.index) if heads.mask_unseen == "always" else None
        task = NewTask(new.x, new.y, method.task.outputs if heads.separate else seen)
        shown = torch.cat([~method.model.heads.unused[index].expand(len(x), -1) for index, x in enumerate(self.probes)])
        for kernel in self.kernels:
            for form, training in self._trainings(method, len(new.y)).items():
                try:
                    (drift,) = predict_sequence(
                        method.model.net, torch.cat(list(self.probes)), [task], training, kernel
                    )
                    self.predicted.register_buffer(f"{kernel} {form}", drift * shown)
                except CllightError as error:
                    method.notify(f"no {form} prediction from the {kernel} kernel: {error}")

    def _coupling(self, method: MethodView, old: Tensor, new: Tensor) -> float:
        """As for the modes, the last layer's kernel is that of a linear head on the features, whatever the head."""
        net = method.model.net
        if self.kernel == "network":
            return coupling(net, old, new)
        with net.mode():
            gram = head_gram(torch.cat([net.features(old), net.features(new)]), bias=net.head.bias is not None)
        return float(gram[: len(old), len(old) :].norm()) * len(net.head.weight) ** 0.5

    def _trainings(self, method: MethodView, count: int) -> dict[str, Training]:
        """Plain SGD at a constant rate is described as the same number of full-batch steps."""
        descent = method.descent()
        forms = {"converged": Training(descent.drift_penalty if self.ridge is None else self.ridge)}
        if self.finite_time and descent.plain_steps:
            ridge, objective = descent.drift_penalty * count / len(method.task.train), method.model.settings.objective
            forms["finite_time"] = Training(ridge, descent.plain_steps, descent.lr / count, objective)
        return forms

    def on_task_ready(self, method: MethodView) -> None:
        kinds = self._trials(method) if method.task.index else ()
        for kind in kinds:
            try:
                drift, accuracy = method.learn_in_advance(kind, self, partial(self._drift, method))
            except (CllightError, RuntimeError) as error:  # such as a layer without a forward-mode derivative
                if self.trials or kind == kinds[-1]:
                    method.notify(f"no prediction from the {kind} trial: {' '.join(str(error).split())}")
                continue
            self.predicted.register_buffer(f"{kind} trial", drift)
            method.measurements.setdefault("predicted_accuracy", {})[f"{kind}_trial"] = accuracy
            if not self.trials:
                return

    def _trials(self, method: MethodView) -> tuple[TrialKind, ...]:
        """Of the default ones, only the first that works is used."""
        if self.trials is not None:
            return self.trials
        head_alone = set(method.model.weights) <= set(method.model.net.head.parameters())
        has_formula = head_alone and method.descent().plain_steps
        return ("network", "body") if self.kernels and self.finite_time and not has_formula else ()

    def _drift(self, method: MethodView) -> Tensor:
        """Of every old task's probes, since the present task began."""
        return torch.cat([_change(before, self._logits(method, index)) for index, before in enumerate(self.before)])

    def on_task_end(self, method: MethodView) -> None:
        task, own = method.task.index, method.probe_images()
        with self._aside(method):
            self.probes.append(method.task.train.sample_evenly(self.probe_count)[:].x if own is None else own)
        modes = (
            task_eigenmodes(method.model, 0, self.probes[0], self.kernel, max(self.k, ENERGY_MODES), 1.0)
            .whole()
            .vectors
        )
        if task == 0:
            self.first.replace([self._logits(method, 0), modes])
            return
        self.realised.replace([self._drift(method)])
        drifts = self.realised[0].split([len(before) for before in self.before])
        since_learnt, first_modes = _change(self.first[0], self._logits(method, 0)), self.first[1]
        inside, outside = split_drift(since_learnt, first_modes[..., : self.k])
        angles = principal_angles(first_modes[..., : self.k], modes[..., : self.k])
        energy = energy_by_mode(since_learnt, first_modes).cumsum(0).tolist()
        so_far = since_learnt - drifts[0]
        method.measurements |= {
            "drift_by_task": [float(drift.norm()) for drift in drifts],
            "drift": {"vulnerable": inside, "other": outside, "ratio": outside / max(inside, 1e-30)},
            "angle": {"mean": float(angles.mean()), "max": float(angles.max())},
            "cumulative_energy": [round(share, 4) for share in energy],
            "modes": _modes_needed(since_learnt, first_modes),
            "prediction": {
                name.replace(" ", "_"): self._agreement(method, drift)
                | {"modes": _modes_needed(so_far + drift[: len(so_far)], first_modes)}
                for name, drift in self.predicted.named_buffers()
            },
        }
        for name in ("network", "body"):
            scores = method.measurements["prediction"].get(f"{name}_trial")
            if scores and scores["centred_cosine"] < POOR_COSINE:
                method.notify(
                    f"the {name} trial missed, with a centred cosine below {POOR_COSINE}: training goes further than "
                    "the linearisation holds, or depends on its batches, which a rerun trial would show"
                )

    def _agreement(self, method: MethodView, predicted: Tensor) -> dict[str, float]:
        """New classes' logits rise on every image, which is easy to foresee. So a probe's own task is scored too."""
        foreign = method.model.heads.foreign
        own = torch.cat([~foreign[index].expand(len(before), -1) for index, before in enumerate(self.before)])
        on_own = agreement(predicted * own, self.realised[0] * own)["cosine"]
        return agreement(predicted, self.realised[0]) | {"own_task_cosine": on_own}

    def curves(self, method: MethodView) -> dict[str, Curves | Points]:
        found = [record["measurements"] for record in method.history[1:]]
        if not found:
            return {}

        def over_time(title: str, group: str, names: tuple[str, ...]) -> Curves:
            return Curves(
                title,
                "later tasks learnt",
                {name: [task[group][name] for task in found] for name in names},
            )

        energy = {f"after task {index + 2}": task["cumulative_energy"] for index, task in enumerate(found)}
        pictures: dict[str, Curves | Points] = {
            "forgetting_energy": Curves("Share of task 1's drift in its top modes", "modes", energy),
            "drift_split": over_time(
                f"Task 1's drift inside and outside its top {self.k} modes", "drift", ("vulnerable", "other")
            ),
            "principal_angles": over_time(
                "Rotation of task 1's vulnerable subspace (degrees)", "angle", ("mean", "max")
            ),
            "coupling": Points("Each pair of tasks", "‖K_AB‖", "realised drift", {"": _pairs(found)}),
        }
        realised = self.realised[0].flatten()
        stride = 1 + len(realised) // 3000
        clouds = {
            name: (realised[::stride].tolist(), drift.flatten()[::stride].tolist())
            for name, drift in self.predicted.named_buffers()
        }
        if clouds:
            pictures["predicted_drift"] = Points(
                "Drift of old logits over the last task", "realised", "predicted", clouds, True
            )
        return pictures


def _change(before: Tensor, after: Tensor) -> Tensor:
    """A closed-form head masks the classes that it has yet to learn. Lifting that mask is no drift."""
    return (after - before).masked_fill(torch.minimum(before, after) < MASKED_LOGIT / 2, 0)


def _modes_needed(drift: Tensor, modes: Tensor) -> int | None:
    """The fewest leading modes that hold most of a drift. None if all of them do not."""
    shares = energy_by_mode(drift, modes)
    return count_to_reach(shares, MOST_ENERGY) if shares.sum() >= MOST_ENERGY else None


def _pairs(measured: list[dict[str, Any]]) -> tuple[list[float], ...]:
    """‖K_AB‖, and the realised drift, for each pair of an old task and a later one."""
    return tuple([value for task in measured for value in task[name]] for name in ("coupling", "drift_by_task"))
