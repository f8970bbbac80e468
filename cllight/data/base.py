"""What a method needs of its DataModule. A benchmark's stream and a learner's both give it."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from cllight.data.arguments import Arguments, RemembersArguments
from cllight.data.augment import check_settings, crop_and_flip, jitter_colours, random_boxes, resized_crop
from cllight.data.examples import Batch, Examples
from cllight.data.mixup import blend_of, draw_partners, draw_shares, mixed
from cllight.data.views import one_of_views
from cllight.errors import require, require_non_negative, require_positive
from cllight.networks.backbone import Backbone

MaskUnseen = Literal["never", "testing", "always"]


@dataclass(frozen=True)
class Task:
    index: int
    name: str
    outputs: Sequence[int]  # the head's outputs for this task's classes
    train: Examples
    validation: Examples
    test: Examples


def as_range(outputs: Sequence[int]) -> Sequence[int]:
    """Where they are consecutive, so that a method may slice by their ``start`` and ``stop``."""
    block = range(outputs[0], outputs[-1] + 1) if outputs else range(0)
    return block if list(outputs) == list(block) else outputs


class EpochOrder:
    """One epoch's batches, each as positions in the training examples. The step reads the images itself."""

    def __init__(self, batches: Sequence[Tensor]) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.batches)


class Stream(LightningDataModule, metaclass=RemembersArguments):
    """A sequence of tasks. ``setup``, at the latest, fills ``tasks`` and ``classes``; ``stop`` of them are learnt."""

    made_with: Arguments

    def __init__(
        self,
        scenario: str,
        validation: float,
        batch_size: int,
        mean: Sequence[float],
        std: Sequence[float],
        crop_padding: int,
        flip: bool,
        balances_classes: bool,
        crop_scale: Sequence[float] | None = None,
        colour_jitter: Sequence[float] | None = None,
        mixup: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size, std=min(std, default=0))
        require_non_negative(crop_padding=crop_padding)
        require(0 <= mixup < torch.inf, f"data.mixup must be 0 or more, and finite, not {mixup}")
        check_settings(crop_scale, colour_jitter)
        require(0 <= validation < 1, f"data.validation is a share from 0 to below 1, not {validation}")
        self.scenario, self.validation, self.batch_size = scenario, validation, batch_size
        self.mean, self.std, self.crop_padding, self.flip = mean, std, crop_padding, flip
        self.crop_scale, self.colour_jitter, self.mixup = crop_scale, colour_jitter, mixup
        self.balances_classes = balances_classes  # whether every class counts the same, however few images it has
        self.tasks: list[Task] = []
        self.classes: list[str] = []  # the name of each of the head's outputs
        self.stop = 0
        self.image_shape: tuple[int, ...] | None = None  # channels, height and width, where all images have one size
        self.rearrangement = ""  # what is done to the order of their pixels, if anything
        self.mask_unseen: MaskUnseen = "never"
        self.online = False  # whether a task's examples may be trained on for one epoch only
        self.steps_per_batch = 1
        self.views: int | None = None  # how many fixed augmentations each image has, if not a new one each time
        self.test_every: int | None = None  # training images between the tests within a task

    @property
    @abstractmethod
    def example(self) -> Tensor:
        """One or two inputs, on the CPU."""

    @property
    @abstractmethod
    def planned_tasks(self) -> int:
        """How many tasks a method with a fixed budget should share it between."""

    @abstractmethod
    def use_features(self, backbone: Backbone) -> None:
        """Give a frozen backbone's features in place of images."""

    @abstractmethod
    def epoch_batches(self, examples: Examples, random: torch.Generator) -> Sequence[Tensor]:
        """Positions in ``examples``, on their device."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """What results.json says about the data."""

    @property
    def changes_images(self) -> bool:
        return bool(self.crop_padding or self.flip or self.crop_scale or self.colour_jitter)

    def augmented(self, batch: Batch) -> Batch:
        """Mixup is left out where gradients are off, as they are in a test: it makes an input depend on its batch."""
        if self.changes_images:
            x = batch.original
            batch = batch._replace(x=one_of_views(x, self.views, self._changed) if self.views else self._changed(x))
        elif blend_of(batch):
            batch = batch._replace(x=batch.original)
        if not self.mixup or not torch.is_grad_enabled():
            return batch
        partners = draw_partners(batch, within_tasks=self.scenario == "task")
        return mixed(batch, partners, draw_shares(batch, self.mixup + 1, self.mixup))

    def _changed(self, x: Tensor) -> Tensor:
        x = resized_crop(x, random_boxes(x, self.crop_scale)) if self.crop_scale else x
        x = crop_and_flip(x, self.crop_padding, self.flip) if self.crop_padding or self.flip else x
        return jitter_colours(x, self.colour_jitter) if self.colour_jitter else x

    def use_views(self, views: int | None) -> None:
        require_positive(views=views)
        require(not views or self.changes_images, "data.views needs an augmentation, such as --data.crop_scale [0.5,1]")
        self.views = views

    def seen_outputs(self, task: int) -> list[int]:
        """Those of this task and the ones before it."""
        return sorted({output for earlier in self.tasks[: task + 1] for output in earlier.outputs})

    def early_tests(self, task: int) -> list[Examples]:
        """Later tasks' test images of classes that have been seen by the end of this one, as in a blurry stream."""
        seen = set(self.seen_outputs(task)) if self.scenario == "class" else set()
        tests = [later.test for later in self.tasks[task + 1 :] if seen.intersection(later.outputs)]
        found = [test.subset(torch.isin(test.labels, test.labels.new_tensor(sorted(seen)))) for test in tests]
        return [examples for examples in found if len(examples)]

    def train_dataloader(self) -> EpochOrder:
        """The method's loop knows which examples and which epoch come next."""
        method: Any = self.trainer and self.trainer.lightning_module
        return EpochOrder(method.loop.next_batches())

    def test_dataloader(self) -> EpochOrder:
        """One step, in which the method scores every task that it has learnt."""
        return EpochOrder([torch.empty(0)])


def require_same_tasks(built_for: Stream, given: Stream) -> None:
    def described(stream: Stream) -> dict[str, Any]:
        tasks = [list(task.outputs) for task in stream.tasks]
        return {"scenario": stream.scenario, "order of classes": stream.classes, "division into tasks": tasks}

    before, now = described(built_for), described(given)
    for name in before:
        require(before[name] == now[name], f"this method was built for other tasks: the stream has another {name}")
