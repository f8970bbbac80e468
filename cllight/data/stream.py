"""A benchmark's DataModule: a data set divided into a sequence of tasks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from cllight.data.base import Stream, Task
from cllight.data.examples import Examples
from cllight.data.feature_cache import cached_features
from cllight.data.sources import load_dataset
from cllight.data.splits import even_groups, scramble, superclass_groups
from cllight.errors import require, require_non_negative, require_positive
from cllight.networks.backbone import Backbone
from cllight.seeding import generator


class TaskStream(Stream):
    """A data set as a sequence of tasks.

    Args:
        name: ``digits``, or a set stored as ``<root>/<name>.npz`` or as class folders under ``<root>/<name>/``.
        root: Where data lives. By default ``$CLLIGHT_DATA``, else the user's cache folder.
        scenario: ``class``: new classes under one shared head. ``task``: a head for each task, chosen by task
            identity. ``domain``: the same classes each time, with the pixels in a new order.
        tasks: How many tasks the sequence has.
        first_tasks: Stop after this many tasks. Raising it later continues the run.
        order_seed: Shuffles the classes, or draws the pixel orders. Without it classes come in label order.
        classes: Use only these labels, in this order.
        superclasses: Group CIFAR-100 by its 20 coarse labels.
        scrambled: Use the scrambled pixel layout behind the published Superclass figures.
        validation: The share of each task's training images that is held out.
        validation_seed: Chooses that share.
        train_per_class: Use only the first this many training images of each class.
        test_per_class: The same for test images.
        batch_size: Images a step, over all ranks.
        full_batch: Take each step on all of a task's training images.
        mean: Subtracted from pixels in [0, 1]; one value, or one for each channel.
        std: Divides them afterwards.
        crop_padding: Shift training images by up to this many pixels.
        flip: Mirror training images half the time.
    """

    def __init__(
        self,
        name: str = "digits",
        root: str | None = None,
        scenario: Literal["class", "task", "domain"] = "class",
        tasks: int = 5,
        first_tasks: int | None = None,
        order_seed: int | None = None,
        classes: list[int] | None = None,
        superclasses: bool = False,
        scrambled: bool = False,
        validation: float = 0.0,
        validation_seed: int = 0,
        train_per_class: int | None = None,
        test_per_class: int | None = None,
        batch_size: int = 128,
        full_batch: bool = False,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        crop_padding: int = 0,
        flip: bool = False,
    ) -> None:
        super().__init__(scenario, validation, batch_size, mean, std, crop_padding, flip, balances_classes=False)
        require_positive(tasks=tasks, first_tasks=first_tasks)
        require_positive(train_per_class=train_per_class, test_per_class=test_per_class)
        require_non_negative(order_seed=order_seed or 0)
        self.source, self.root, self.labels = name, root, classes
        self.task_count, self.stop = tasks, min(first_tasks or tasks, tasks)
        self.order_seed, self.superclasses, self.scrambled = order_seed, superclasses, scrambled
        self.validation_seed, self.full_batch = validation_seed, full_batch
        self.train_per_class, self.test_per_class = train_per_class, test_per_class
        self.rearrangement = "permuted" if scenario == "domain" else "scrambled" if scrambled else ""
        self.device = torch.device("cpu")  # where the examples go if there is no trainer

    def setup(self, stage: str | None = None) -> None:
        """Afresh for each trainer, since the last may have had another device or left features in the tasks."""
        self.tasks = []
        dataset = load_dataset(self.source, self.root, permuted=self.scenario == "domain")
        channels = dataset.x_train.shape[-1]
        fits = {len(self.mean), len(self.std)} <= {1, channels}
        require(fits, f"data.mean and data.std need one value, or one for each of the images' {channels} channels")
        self.fingerprint, self.image_shape = dataset.fingerprint, (channels, *dataset.x_train.shape[1:3])
        labels = self.labels or list(range(len(dataset.classes)))
        usable = len(set(labels)) == len(labels) and set(labels) <= set(range(len(dataset.classes)))
        require(usable, f"data.classes must be distinct labels from 0 to {len(dataset.classes) - 1}")
        if self.scenario == "domain":
            groups = [labels]
        else:
            divide = superclass_groups if self.superclasses else even_groups
            groups = [
                [labels[place] for place in group] for group in divide(len(labels), self.task_count, self.order_seed)
            ]
        order = [label for group in groups for label in group]
        self.classes = [dataset.classes[label] for label in order]
        output_of = np.full(len(dataset.classes), -1)
        output_of[order] = range(len(order))
        train = self._examples(dataset.x_train, output_of[dataset.y_train]).first_of_each_class(self.train_per_class)
        test = self._examples(dataset.x_test, output_of[dataset.y_test]).first_of_each_class(self.test_per_class)
        ends = np.cumsum([0, *map(len, groups)]).tolist()
        for index in range(self.task_count):
            group = index % len(groups)
            self.tasks.append(self._task(index, range(ends[group], ends[group + 1]), train, test))

    def _examples(self, images: np.ndarray, labels: np.ndarray) -> Examples:
        device = self.trainer.strategy.root_device if self.trainer else self.device
        inputs = torch.from_numpy(scramble(images) if self.scrambled else images).to(device).movedim(-1, 1)
        rows, permutations = torch.arange(len(labels), device=device), None
        if self.scenario == "domain":
            random = generator("pixels", self.order_seed or 0)
            orders = [torch.randperm(images[0].size, generator=random) for _ in range(self.task_count)]
            permutations = torch.stack(orders).to(device)
        return Examples(inputs, rows, torch.from_numpy(labels).to(device), torch.zeros_like(rows), permutations)

    def _task(self, index: int, outputs: range, *splits: Examples) -> Task:
        # One fixed shuffle, because batch statistics would give the answer away in class-sorted batches.
        random = generator("split", self.validation_seed, index)
        parts = []
        for split in splits:
            own = ((split.labels >= outputs.start) & (split.labels < outputs.stop)).nonzero()[:, 0]
            part = split.subset(own[torch.randperm(len(own), generator=random).to(own.device)])
            parts.append(replace(part, tasks=torch.full_like(part.rows, index)))
        train, test = parts
        classes = ", ".join(self.classes[outputs.start : outputs.stop])
        name = f"permutation {index + 1}" if self.scenario == "domain" else classes
        held = max(round(self.validation * len(train)), self.validation > 0)
        require(held < len(train), f"data.validation leaves task {index + 1} ({name}) no training image")
        require(len(test), f"task {index + 1} ({name}) has no test image")
        return Task(index, name, outputs, train.subset(slice(held, None)), train.subset(slice(held)), test)

    def use_features(self, backbone: Backbone) -> None:
        """Put a frozen backbone's features in place of the images of the tasks that will be learnt."""
        fixed = self.scenario != "domain" and not self.crop_padding and not self.flip
        require(fixed, "a frozen backbone sees each image once, so it cannot be used with permutations, crops or flips")
        for splits in (("train", "validation"), ("test",)):
            used = Examples.union([getattr(task, split) for task in self.tasks[: self.stop] for split in splits])
            assert isinstance(used.inputs, Tensor)
            rows = used.rows.sort().values
            found = cached_features(backbone, used.inputs, rows)
            features = found.new_zeros(len(used.inputs), found.shape[1]).index_copy_(0, rows, found)
            self.tasks = [
                replace(task, **{split: replace(getattr(task, split), inputs=features) for split in splits})
                for task in self.tasks
            ]

    @property
    def example(self) -> Tensor:
        return self.tasks[0].train[:2].x.cpu()

    @property
    def planned_tasks(self) -> int:
        return len(self.tasks)

    def description(self) -> dict[str, Any]:
        return {"data_fingerprint": self.fingerprint}

    def epoch_batches(self, examples: Examples, random: torch.Generator) -> Sequence[Tensor]:
        positions = torch.randperm(len(examples), generator=random).to(examples.rows.device)
        return positions.split(len(positions) if self.full_batch else self.batch_size)

    def state_dict(self) -> dict[str, Any]:
        return {"fingerprint": self.fingerprint}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.require_fingerprint(state_dict["fingerprint"])

    def require_fingerprint(self, expected: str) -> None:
        found = self.fingerprint if self.tasks else load_dataset(self.source, self.root).fingerprint
        require(
            found == expected,
            f"the data set {self.source} is not the one this run began with; restore it, or use a new folder",
        )
