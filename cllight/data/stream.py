"""A benchmark's DataModule: a data set divided into a sequence of tasks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from cllight.data import division, splits
from cllight.data.base import MaskUnseen, Stream, Task, as_range
from cllight.data.blurry import blurry_tasks
from cllight.data.dataset import Dataset
from cllight.data.division import TaskRows
from cllight.data.examples import Examples, places_in_class
from cllight.data.feature_cache import cached_features
from cllight.data.sources import load_dataset
from cllight.errors import CllightError, require, require_non_negative, require_positive
from cllight.networks.backbone import Backbone
from cllight.seeding import generator


class TaskStream(Stream):
    """A data set as a sequence of tasks. A stream of your own overrides ``read``, ``divide`` or both.

    Args:
        name: ``digits``, or a set stored as ``<root>/<name>.npz`` or as class folders under ``<root>/<name>/``.
        root: Where data lives. By default ``$CLLIGHT_DATA``, else the user's cache folder.
        scenario: ``class``: new classes under one shared head. ``task``: a head for each task, chosen by task
            identity. ``domain``: the same classes each time, from the next of ``domains`` or else with the pixels in a
            new order.
        tasks: How many tasks the sequence has, unless ``task_sizes``, ``task_classes`` or ``domains`` says.
        first_tasks: Stop after this many tasks. Raising it later continues the run.
        order_seed: Shuffles the classes or the domains, or draws the pixel orders or the blurring. ``run`` takes
            ``seed_everything``. Without it classes come in label order.
        classes: Use only these labels, in this order.
        superclasses: Group CIFAR-100 by its 20 coarse labels.
        scrambled: Use the scrambled pixel layout behind the published Superclass figures.
        validation: The share of each task's training images that is held out. A set that has validation images of its
            own uses those for any share above 0.
        validation_seed: Chooses that share.
        train_per_class: Use only the first this many training images of each class.
        test_per_class: The same for test images, and for a set's own validation images.
        batch_size: Images a step, over all ranks.
        full_batch: Take each step on all of a task's training images.
        mean: Subtracted from pixels in [0, 1]; one value, or one for each channel.
        std: Divides them afterwards.
        crop_padding: Shift training images by up to this many pixels.
        flip: Mirror training images half the time.
        task_sizes: How many classes each task has.
        task_classes: The classes of each task, by label or by name.
        domains: The folders that hold a domain each, in the order in which they are learnt.
        image_size: Scale and centre-crop the images to this side.
        blurry_classes: The share of the classes whose images leak into other tasks, as in Si-Blurry.
        blurry_images: The share of those classes' training images that is dealt out again.
        mask_unseen: Leave out the outputs of classes that no task so far has had: ``never``, in ``testing``, or
            ``always``, which is as if the head grew.
        online: Refuse to train on a task for more than one epoch.
        steps_per_batch: Take this many steps on each batch before the next.
        test_every: Also test within tasks, each time this many more images have been trained on.
        crop_scale: Stretch a random box of each training image to full size; the least and greatest share of its area.
        colour_jitter: How far brightness, contrast, saturation and hue may change. Later ones can be left off.
        mixup: α. Above 0, each training example is mixed with another of its batch.
        views: Give each image only this many fixed augmentations, so that a backbone's frozen blocks see each once.
    """

    def __init__(
        self,
        name: str = "digits",
        root: str | None = None,
        scenario: Literal["class", "task", "domain"] = "class",
        tasks: int = 5,
        first_tasks: int | None = None,
        order_seed: int | Literal["run"] | None = None,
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
        task_sizes: list[int] | None = None,
        task_classes: list[list[int | str]] | None = None,
        domains: list[str] | None = None,
        image_size: int | None = None,
        blurry_classes: float = 0.0,
        blurry_images: float = 0.1,
        mask_unseen: MaskUnseen = "never",
        online: bool = False,
        steps_per_batch: int = 1,
        test_every: int | None = None,
        crop_scale: list[float] | None = None,
        colour_jitter: list[float] | None = None,
        mixup: float = 0.0,
        views: int | None = None,
    ) -> None:
        recipes: dict[str, Any] = {"crop_scale": crop_scale, "colour_jitter": colour_jitter, "mixup": mixup}
        super().__init__(
            scenario, validation, batch_size, mean, std, crop_padding, flip, balances_classes=False, **recipes
        )
        self.use_views(views)
        require_positive(tasks=tasks, first_tasks=first_tasks)
        require_positive(train_per_class=train_per_class, test_per_class=test_per_class)
        require_positive(image_size=image_size, steps_per_batch=steps_per_batch, test_every=test_every)
        if isinstance(order_seed, str):  # the command line has put the number in its place
            raise CllightError("order_seed run needs fit's --seed_everything; in Python, give the number itself")
        require_non_negative(order_seed=order_seed or 0)
        require(mask_unseen in get_args(MaskUnseen), f"data.mask_unseen is never, testing or always, not {mask_unseen}")
        mirrors_signs = flip and name in ("gtsrb", "gtsrb_signs")
        require(not mirrors_signs, "data.flip would turn some traffic signs into others, so GTSRB refuses it")
        self.source, self.root, self.labels, self.image_size = name, root, classes, image_size
        self.task_sizes, self.task_classes, self.domains = task_sizes, task_classes, domains
        self.blurry_classes, self.blurry_images = blurry_classes, blurry_images
        self.task_count = len(task_sizes or task_classes or domains or range(tasks))
        self.stop = min(first_tasks or self.task_count, self.task_count)
        self.order_seed, self.superclasses, self.scrambled = order_seed, superclasses, scrambled
        self.validation_seed, self.full_batch = validation_seed, full_batch
        self.train_per_class, self.test_per_class = train_per_class, test_per_class
        self.mask_unseen, self.online = mask_unseen, online
        self.steps_per_batch, self.test_every = steps_per_batch, test_every
        self.permutes = scenario == "domain" and not domains and type(self).divide is TaskStream.divide
        self.rearrangement = "permuted" if self.permutes else "scrambled" if scrambled else ""
        self.device = torch.device("cpu")  # where the examples go if there is no trainer
        self._check_division()

    def _check_division(self) -> None:
        sizes, groups, domains = self.task_sizes, self.task_classes, self.domains
        require(sizes is None or min(sizes, default=0) > 0, "data.task_sizes must give each task a class or more")
        require(groups is None or (groups and all(groups)), "data.task_classes must give each task a class or more")
        require(domains is None or 0 < len(domains) == len(set(domains)), "data.domains must be distinct folders")
        for name in ("blurry_classes", "blurry_images"):
            require(0 <= getattr(self, name) <= 1, f"data.{name} is a share from 0 to 1, not {getattr(self, name)}")
        ways = ("task_sizes", "task_classes", "superclasses", "domains", "blurry_classes")
        given = [f"data.{name}" for name in ways if getattr(self, name)]
        require(len(given) < 2, f"{' and '.join(given)} each divide the data into tasks, so give only one")
        require(not domains or self.scenario == "domain", "data.domains needs data.scenario domain")
        require(not self.blurry_classes or self.scenario == "class", "data.blurry_classes needs data.scenario class")
        require(
            not (sizes or groups) or self.scenario != "domain",
            f"data.scenario domain has every class in every task, so {''.join(given)} must be null",
        )
        require(
            not groups or (self.order_seed is None and not self.labels),
            "data.task_classes fixes the classes and their order, so data.order_seed and data.classes must be null",
        )

    # What a stream of your own may override

    def read(self) -> Dataset:
        """The whole data set."""
        return load_dataset(self.source, self.root, self.permutes, self.domains or (), self.image_size)

    def divide(self, data: Dataset) -> list[TaskRows]:
        """Each task's images. It must give the same whenever it is called."""
        labels = self.labels or list(range(len(data.classes)))
        usable = len(set(labels)) == len(labels) and set(labels) <= set(range(len(data.classes)))
        require(usable, f"data.classes must be distinct labels from 0 to {len(data.classes) - 1}")
        if self.scenario == "domain":
            return self._domain_tasks(data, division.of_classes(data, labels))
        if self.blurry_classes:
            return self._blurry_tasks(data, labels)
        if self.task_classes:
            return [division.of_classes(data, group) for group in splits.named_groups(self.task_classes, data.classes)]
        if self.task_sizes:
            groups = splits.sized_groups(len(labels), self.task_sizes, self.order_seed)
        else:
            grouping = splits.superclass_groups if self.superclasses else splits.even_groups
            groups = grouping(len(labels), self.task_count, self.order_seed)
        return [division.of_classes(data, [labels[place] for place in group]) for group in groups]

    def _domain_tasks(self, data: Dataset, whole: TaskRows) -> list[TaskRows]:
        if not self.domains:
            return [whole._replace(name=f"permutation {index + 1}") for index in range(self.task_count)]
        return [
            whole._replace(
                name=self.domains[domain],
                train=whole.train & (data.domain_train == domain),
                test=whole.test & (data.domain_test == domain),
            )
            for domain in splits.class_order(self.task_count, self.order_seed)
        ]

    def _blurry_tasks(self, data: Dataset, labels: list[int]) -> list[TaskRows]:
        """A task is tested on its own classes, wherever their training images have gone."""
        places = places_in_class(torch.from_numpy(data.y_train)).numpy()
        rows = np.flatnonzero(np.isin(data.y_train, labels) & (places < (self.train_per_class or len(places))))
        groups, task_of = blurry_tasks(
            data.y_train[rows], labels, self.task_count, self.blurry_classes, self.blurry_images, self.order_seed or 0
        )
        return [
            division.of_classes(data, group)._replace(train=rows[task_of == task]) for task, group in enumerate(groups)
        ]

    # From rows to tasks

    def setup(self, stage: str | None = None) -> None:
        """Afresh for each trainer, since the last may have had another device or left features in the tasks."""
        self.tasks = []
        data = self._checked_data()
        channels = data.x_train.shape[-1]
        fits = {len(self.mean), len(self.std)} <= {1, channels}
        require(fits, f"data.mean and data.std need one value, or one for each of the images' {channels} channels")
        self.fingerprint, self.image_shape = data.fingerprint, (channels, *data.x_train.shape[1:3])
        plan = [division.checked(rows, number, data) for number, rows in enumerate(self.divide(data), 1)]
        require(len(plan) == self.task_count, f"divide gave {len(plan)} tasks, but data.tasks is {self.task_count}")
        self.division = division.digest(plan)
        labels = [label for rows in plan for label in rows.labels]
        self.class_order = list(dict.fromkeys(labels))  # the data set's label for each of the head's outputs
        separable = self.scenario != "task" or len(labels) == len(self.class_order)
        require(separable, "a class comes in two tasks, so they cannot have a head each: use data.scenario class")
        self.classes = [data.classes[label] for label in self.class_order]
        output_of = np.full(len(data.classes), -1)
        output_of[self.class_order] = range(len(self.class_order))
        train = self._examples(data.x_train, output_of[data.y_train])
        test = self._examples(data.x_test, output_of[data.y_test])
        for index, rows in enumerate(plan):
            outputs = sorted(output_of[list(rows.labels)].tolist())
            self.tasks.append(self._task(index, rows, outputs, train, test, data.held_out))

    def _checked_data(self) -> Dataset:
        data = self.read()
        require(isinstance(data, Dataset), "read must return a Dataset, as cllight.data.Dataset.checked does")
        return data

    def _examples(self, images: np.ndarray, labels: np.ndarray) -> Examples:
        device = self.trainer.strategy.root_device if self.trainer else self.device
        inputs = torch.from_numpy(splits.scramble(images) if self.scrambled else images).to(device).movedim(-1, 1)
        rows, permutations = torch.arange(len(labels), device=device), None
        if self.permutes:
            random = generator("pixels", self.order_seed or 0)
            orders = [torch.randperm(images[0].size, generator=random) for _ in range(self.task_count)]
            permutations = torch.stack(orders).to(device)
        return Examples(inputs, rows, torch.from_numpy(labels).to(device), torch.zeros_like(rows), permutations)

    def _task(
        self,
        index: int,
        rows: TaskRows,
        outputs: Sequence[int],
        train: Examples,
        test: Examples,
        held_out: np.ndarray | None,
    ) -> Task:
        # One fixed shuffle, because batch statistics would give the answer away in class-sorted batches.
        random = generator("split", self.validation_seed, index)

        def shuffled(split: Examples, own: np.ndarray, per_class: int | None) -> Examples:
            part = split.subset(torch.from_numpy(own).to(split.rows.device)).first_of_each_class(per_class)
            part = part.subset(torch.randperm(len(part), generator=random).to(split.rows.device))
            return replace(part, tasks=torch.full_like(part.rows, index))

        usable = rows.train if held_out is None else rows.train[~held_out[rows.train]]
        training, test = shuffled(train, usable, self.train_per_class), shuffled(test, rows.test, self.test_per_class)
        if held_out is not None and self.validation:
            validation = shuffled(train, rows.train[held_out[rows.train]], self.test_per_class)
        else:
            held = max(round(self.validation * len(training)), self.validation > 0)
            require(held < len(training), f"data.validation leaves task {index + 1} ({rows.name}) no training image")
            training, validation = training.subset(slice(held, None)), training.subset(slice(held))
        return Task(index, rows.name, as_range(outputs), training, validation, test)

    def use_features(self, backbone: Backbone) -> None:
        """Put a frozen backbone's features in place of the images of the tasks that will be learnt."""
        fixed = not self.permutes and not self.changes_images
        require(
            fixed,
            "a frozen backbone sees each image once, so it cannot be used with permutations, crops, flips or jitter",
        )
        for names, more in ((("train", "validation"), []), (("test",), self.early_tests(self.stop - 1))):
            used = Examples.union([getattr(task, split) for task in self.tasks[: self.stop] for split in names] + more)
            assert isinstance(used.inputs, Tensor)
            rows = used.rows.unique()
            found = cached_features(backbone, used.inputs, rows)
            features = found.new_zeros(len(used.inputs), found.shape[1]).index_copy_(0, rows, found)
            self.tasks = [
                replace(task, **{split: replace(getattr(task, split), inputs=features) for split in names})
                for task in self.tasks
            ]

    @property
    def example(self) -> Tensor:
        return self.tasks[0].train[:2].x.cpu()

    @property
    def planned_tasks(self) -> int:
        return len(self.tasks)

    def description(self) -> dict[str, Any]:
        return {"data_fingerprint": self.fingerprint, "class_order": self.class_order}

    def epoch_batches(self, examples: Examples, random: torch.Generator) -> Sequence[Tensor]:
        positions = torch.randperm(len(examples), generator=random).to(examples.rows.device)
        return positions.split(len(positions) if self.full_batch else self.batch_size)

    def state_dict(self) -> dict[str, Any]:
        return {"fingerprint": self.fingerprint, "division": self.division}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.require_fingerprint(state_dict["fingerprint"])
        same = not self.tasks or state_dict.get("division", self.division) == self.division
        require(same, "the data is now divided into other tasks than this run began with")

    def require_fingerprint(self, expected: str) -> None:
        found = self.fingerprint if self.tasks else self._checked_data().fingerprint
        require(
            found == expected,
            f"the data set {self.source} is not the one this run began with; restore it, or use a new folder",
        )
