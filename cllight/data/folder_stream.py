"""A learner's DataModule: what it remembers of its old tasks, and one new folder."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from cllight.data.base import Stream, Task
from cllight.data.examples import Examples
from cllight.data.feature_cache import FeatureCache
from cllight.data.images import Framing
from cllight.data.intake import Intake, take_in
from cllight.data.listing import Columns, require_class_count
from cllight.data.names import near_names, task_name
from cllight.data.sample import Sample
from cllight.data.screens import Screen
from cllight.errors import require, require_non_negative, require_positive
from cllight.networks.backbone import Backbone
from cllight.text import counted

HELD_OUT_SHARE, SMALLEST_CLASS_TO_SPLIT = 0.15, 4
USUAL_HELD_OUT = 50
PLANNED_TASKS = 10


@dataclass(frozen=True)
class ClassCount:
    """What a folder adds to a class."""

    name: str
    images: int
    test_images: int  # from the folder's own test or validation split
    images_before: int  # 0 for a new class


class FolderStream(Stream):
    """A user's own images, one folder for each task.

    Args:
        scenario: ``class``: one head over all classes. ``task``: a prediction names its task.
        image_size: The side that images are scaled to. A pretrained backbone uses its own.
        held_out: The most images of a class in a folder that are kept, to score and calibrate the learner now and
            later. A method that trains sets them aside; a closed-form head learns them too. With 0, none is kept.
        validation: The share held out for the plateau schedule, where the folder has no ``val/``.
        batch_size: Images a step.
        mean: Subtracted from pixels in [0, 1]; one value, or one for each channel.
        std: Divides them afterwards.
        crop_padding: Shift training images by up to this many pixels.
        flip: Mirror training images half the time.
        crop_scale: Stretch a random box of each training image to full size; the least and greatest share of its area.
        colour_jitter: How far brightness, contrast, saturation and hue may change. Later ones can be left off.
        mixup: α. Above 0, each training example is mixed with another of its batch.
        views: Give each image this many fixed augmentations, which a partly trained backbone can cache.
    """

    sample: Sample  # the training examples that a closed-form head is scored on, each left out in turn
    new_training: Sample  # all of the newest task's

    def __init__(
        self,
        scenario: Literal["class", "task"] = "class",
        image_size: int = 64,
        held_out: int = USUAL_HELD_OUT,
        validation: float = 0.0,
        batch_size: int = 32,
        mean: Sequence[float] = (0.5,),
        std: Sequence[float] = (0.25,),
        crop_padding: int = 0,
        flip: bool = False,
        crop_scale: list[float] | None = None,
        colour_jitter: list[float] | None = None,
        mixup: float = 0.0,
        views: int | None = None,
    ) -> None:
        recipes: dict[str, Any] = {"crop_scale": crop_scale, "colour_jitter": colour_jitter, "mixup": mixup}
        super().__init__(
            scenario, validation, batch_size, mean, std, crop_padding, flip, balances_classes=True, **recipes
        )
        self.use_views(views)
        require_positive(image_size=image_size)
        require_non_negative(held_out=held_out)
        require({len(mean), len(std)} <= {1, 3}, "data.mean and data.std need one value or three")
        self.side, self.held_out = image_size, held_out
        self.sample_size = held_out or USUAL_HELD_OUT  # a task that keeps nothing is still scored as it is learnt
        self.leaves_one_out = False  # whether the method can score its own training examples, so that none is set aside
        self.kept: list[bool] = []  # whether each task's examples for scoring go into the checkpoint
        self.assessment: dict[str, Any] | None = None  # the latest scores and calibration
        self.class_counts: list[ClassCount] = []
        self.keys = self.key_labels = torch.empty(0, dtype=torch.long)  # of every image seen, to recognise it again
        self.key_tasks = self.keys
        self.held_keys: list[Tensor] = []  # of each task's held-out images; 0 where it is not known
        self.cached = dict.fromkeys(("keys", "labels", "tasks"), self.keys)  # the rows that it put in the feature cache
        self.events: list[dict[str, Any]] = []  # each learn, rename and forget
        self.sums_are_approximate = False  # whether a correction has reweighed examples that are no longer kept
        self.source_digest = ""  # of the newest task's images, with their labels and splits
        self.notes: list[str] = []

    def restore(self, state: dict[str, Any], device: torch.device) -> None:
        self.classes, self.side, self._example = list(state["classes"]), state["side"], state["example"]
        self.keys, self.key_labels = state["keys"], state["key_labels"]
        self.key_tasks, self.cached, self.events = state["key_tasks"], state["cached"], list(state["events"])
        self.held_keys = [task["keys"] for task in state["tasks"]]
        self.sums_are_approximate = state["sums_are_approximate"]
        self.sample, self.assessment = Sample.from_states([state["sample"]], device), state["assessment"]
        for index, task in enumerate(state["tasks"]):
            labels = task["labels"].to(device)
            rows = torch.arange(len(labels), device=device)
            held = Examples(task["inputs"].to(device), rows, labels, torch.full_like(rows, index))
            none = held.subset(slice(0))
            self.tasks.append(Task(index, task["name"], task["outputs"], none, none, held))
        self.stop, self.kept = len(self.tasks), [True] * len(self.tasks)

    def add_folder(
        self,
        source: Path,
        name: str | None,
        cache: FeatureCache | None,
        device: torch.device,
        skip: bool,
        *,
        columns: Columns | None = None,
        run: Path | None = None,
        framing: Framing | None = None,
    ) -> bool:
        """Make the folder the next task. False if it holds no training image that is new."""
        name = task_name(source, name, [task.name for task in self.tasks])
        learnt = dict(zip(self.keys.tolist(), (self.classes[label] for label in self.key_labels.tolist()), strict=True))
        intake = take_in(
            source, self.side, cache, device, Screen(learnt), skip, columns=columns, run=run, framing=framing
        )
        names = sorted({entry.label for entry in intake.entries if entry.split == "train"})
        self.notes = [*intake.notes, *near_names([*self.classes, *names])]
        if not names:
            return False
        # A task's head is its own, so there a class seen before gets another output under the same name.
        shared = {label: output for output, label in enumerate(self.classes)} if self.scenario == "class" else {}
        added = [label for label in names if label not in shared]
        outputs = shared | {label: output for output, label in enumerate(added, len(self.classes))}
        output_of = {label: outputs[label] for label in names}
        self.classes += added
        require_class_count(len(self.classes), source)
        labels = torch.tensor([output_of.get(entry.label, -1) for entry in intake.entries], device=device)
        rows = torch.arange(len(labels), device=device)
        everything = Examples(intake.inputs, rows, labels, torch.full_like(rows, len(self.tasks)))
        if (labels < 0).any():
            unusable = counted(int((labels < 0).sum()), "test image")
            self.notes.append(f"left out {unusable} of classes with no new training image")
        train, validation, test = (
            everything.subset(
                (labels >= 0) & torch.tensor([entry.split == split for entry in intake.entries], device=device)
            )
            for split in ("train", "val", "test")
        )
        task = Task(len(self.tasks), name, sorted(output_of.values()), *self._divide(train, validation, test))
        self._take_sample(Sample(task.train, torch.tensor(intake.keys, device=device)[task.train.rows]), device)
        self.tasks.append(task)
        self.kept.append(self.held_out > 0)
        self._record(intake, labels.cpu(), train, cache is not None)
        before = Counter(learnt.values())
        added_now = Counter((entry.label, entry.split == "train") for entry in intake.entries)
        self.class_counts = [
            ClassCount(label, added_now[label, True], added_now[label, False], before[label]) for label in names
        ]
        self.stop, self._example = len(self.tasks), torch.zeros_like(train[:1].x.cpu()).repeat_interleave(2, dim=0)
        return True

    def _record(self, intake: Intake, labels: Tensor, train: Examples, uses_cache: bool) -> None:
        """Note the newest task's images by their hashes. Other validation and test images may yet be taught."""
        task, keys = self.tasks[-1], torch.tensor(intake.keys)
        held = task.test.rows[: None if self.held_out else 0].cpu()
        used = torch.cat([train.rows.cpu(), held]).unique()
        self.keys = torch.cat([self.keys, keys[used]])
        self.key_labels = torch.cat([self.key_labels, labels[used]])
        self.key_tasks = torch.cat([self.key_tasks, torch.full_like(used, task.index)])
        self.held_keys.append(keys[held])
        if uses_cache:
            # A test image of a class with no new training image has no output in this task.
            outputs = {name: output for output, name in enumerate(self.classes)}
            owners = torch.tensor([outputs.get(entry.label, -1) for entry in intake.entries])
            rows = {"keys": torch.tensor(intake.squares), "labels": owners.where(labels < 0, labels)}
            rows["tasks"] = torch.full_like(keys, task.index)
            self.cached = {name: torch.cat([self.cached[name], column]) for name, column in rows.items()}
        self.events.append(event("learn", task=task.index))
        content = [(key, entry.label, entry.split) for key, entry in zip(intake.keys, intake.entries, strict=True)]
        self.source_digest = hashlib.sha256(ascii(content).encode()).hexdigest()

    def _divide(self, train: Examples, validation: Examples, test: Examples) -> tuple[Examples, Examples, Examples]:
        test = test if len(test) else validation
        if self.held_out:
            if len(test) > len(test.first_of_each_class(self.held_out)):
                self.notes.append(f"scoring on {self.held_out} test images of each class; --data.held_out sets that")
            test = test.first_of_each_class(self.held_out)
            if not self.leaves_one_out:
                train, more = _set_aside(train, HELD_OUT_SHARE * ~torch.isin(train.labels, test.labels), self.held_out)
                test = Examples.union([test, more])
        if self.validation and not len(validation):
            train, validation = _set_aside(
                train, torch.full_like(train.labels, self.validation, dtype=torch.float), len(train)
            )
        return train, validation, test

    def _take_sample(self, training: Sample, device: torch.device) -> None:
        """The lowest keys of each call include the lowest of all, so the choice among them is that of a single call."""
        old = [self.sample.state()] if self.tasks else []
        new = training.evenly(self.sample_size if self.leaves_one_out else 0)
        self.new_training, self.sample = training, Sample.from_states([*old, new.state()], device)

    def kept_sample(self) -> Sample:
        """Without the newest task's, if that is to keep nothing."""
        tasks = self.sample.examples.tasks
        return self.sample.subset(torch.tensor(self.kept, device=tasks.device)[tasks])

    def examples_by_task(self) -> list[int]:
        """How many examples each task keeps to be scored on."""
        sampled = self.kept_sample().examples.tasks.bincount(minlength=len(self.tasks)).tolist()
        return [len(task.test) * kept + more for task, kept, more in zip(self.tasks, self.kept, sampled, strict=True)]

    def setup(self, stage: str | None = None) -> None:
        """``restore`` and ``add_folder`` have done it."""

    def use_features(self, backbone: Backbone) -> None:
        require(
            not self.changes_images,
            "a frozen backbone sees each image once, so it cannot be cropped or flipped, or its colours jittered",
        )

    @property
    def example(self) -> Tensor:
        return self._example

    @property
    def planned_tasks(self) -> int:
        return PLANNED_TASKS

    def epoch_batches(self, examples: Examples, random: torch.Generator) -> Sequence[Tensor]:
        """Every class equally often, so that a rare one is not drowned."""
        labels = examples.labels.cpu()
        members = labels.argsort(stable=True).split(labels.unique(return_counts=True)[1].tolist())
        per_class = -(-len(labels) // len(members))
        drawn = torch.cat(
            [own[torch.randperm(len(own), generator=random)][torch.arange(per_class) % len(own)] for own in members]
        )
        return drawn[torch.randperm(len(drawn), generator=random)].to(examples.rows.device).split(self.batch_size)

    def description(self) -> dict[str, Any]:
        content = self.keys.numpy().tobytes() + self.key_labels.numpy().tobytes() + repr(self.classes).encode()
        return {
            "data_fingerprint": hashlib.sha256(content).hexdigest()[:16],
            "classes": self.classes,
            "held_out_examples": sum(self.examples_by_task()),
        }

    def state_dict(self) -> dict[str, Any]:
        kept = [task.test[: None if keep else 0] for task, keep in zip(self.tasks, self.kept, strict=True)]
        return {
            "classes": self.classes,
            "side": self.side,
            "example": self._example,
            "keys": self.keys,
            "key_labels": self.key_labels,
            "key_tasks": self.key_tasks,
            "cached": self.cached,
            "events": self.events,
            "sums_are_approximate": self.sums_are_approximate,
            "sample": self.kept_sample().state(),
            "assessment": self.assessment,
            "tasks": [
                {
                    "name": task.name,
                    "outputs": list(task.outputs),
                    "inputs": batch.x,
                    "labels": batch.y.clone(),
                    "keys": keys,
                }
                for task, batch, keys in zip(self.tasks, kept, self.held_keys, strict=True)
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """``restore`` has done the rest, before the new folder was read. A resumed call may be further on."""
        self.assessment = state_dict["assessment"]


def event(command: str, **details: Any) -> dict[str, Any]:
    """An entry of a learner's log."""
    return {"command": command, "time": datetime.now(UTC).isoformat(timespec="seconds"), **details}


def _set_aside(examples: Examples, shares: Tensor, most: int) -> tuple[Examples, Examples]:
    """The rest, and each class's share: at least one image, unless the class is tiny."""
    sizes = examples.labels.bincount()[examples.labels]
    counts = (shares * sizes).round().clamp(1, most) * ((sizes >= SMALLEST_CLASS_TO_SPLIT) & (shares > 0))
    aside = examples.places_in_class() < counts
    return examples.subset(~aside), examples.subset(aside)
