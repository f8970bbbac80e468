"""LoRA that keeps off the inputs of old tasks, under a whitened head that also reads frozen blocks."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.callbacks.representations import layer_calls
from cllight.data.examples import Batch
from cllight.engine.phases import Phase, Solve, Train
from cllight.errors import require_non_negative, require_positive
from cllight.heads.choosing import MOST_EXAMPLES, choose
from cllight.heads.sums import Sums
from cllight.heads.whitened import Settings, Solved
from cllight.linalg import gram
from cllight.memory.base import TensorList
from cllight.methods.adapters.base import AdapterMethod
from cllight.methods.closed_form.base import FEWEST_TO_CHOOSE, best_scale
from cllight.methods.closed_form.whitened_means import KeptSums, WhitenedHead
from cllight.methods.projection.parts import LayerProjection
from cllight.networks.adapters.lora import LoRA, LowRank
from cllight.networks.classifier import Classifier
from cllight.networks.cosine import CosineHead
from cllight.spaces.projector import dense_projector, soft_projector

MOMENT_EXAMPLES = 128  # of each task; an image gives a row for each of its tokens


class BestAdapter(AdapterMethod):
    """Each task trains a low-rank update under a cosine head, merges it, and adds its features to the head's sums.

    Args:
        rank: Of each task's update.
        blocks: How many of the last blocks are adapted; null is all.
        layers: The ends of their layers' names; null is every linear and convolutional layer.
        protection: An input direction with the old tasks' mean energy moves 1 + this many times less.
        cosine_scale: The factor on the cosines in the training loss.
    """

    relies_on_local_loss = False

    def __init__(
        self,
        rank: int = 16,
        blocks: int | None = 4,
        layers: Sequence[str] | None = ("attn.qkv", "attn.proj", "mlp.fc1"),
        protection: float = 30.0,
        cosine_scale: float = 16.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_non_negative(protection=protection)
        require_positive(cosine_scale=cosine_scale)
        self.protection, self.cosine_scale = protection, cosine_scale
        self.backbone.adapt(LoRA(rank, blocks, None if layers is None else list(layers)))
        self.backbone.prefer("centres")
        self.projection, self.moments = LayerProjection(), TensorList()

    @property
    def lora(self) -> LoRA:
        return cast(LoRA, self.backbone.adapter)

    @property
    def widths(self) -> tuple[int, ...]:
        return self.backbone.pretrained.widths

    def make_classifier(self, body: nn.Module, example: Tensor) -> Classifier:
        net = super().make_classifier(body, example)
        net.head = WhitenedHead(net.head.in_features, net.head.out_features)
        return net

    def build(self) -> None:
        classes = self.net.head.out_features
        self.sums = KeptSums(Sums.zeros(sum(self.widths), classes))
        self.cosine = CosineHead(self.widths[0], classes, self.cosine_scale)
        downs = {cast(LowRank, branch).down.weight for branch in self.lora.branches}
        self.projection.layers += [layer for layer in self.model.layers if layer.weight in downs]
        self.moments.replace(torch.zeros(layer.width, layer.width) for layer in self.projection.layers)

    def prepare_task(self) -> None:
        self.projection.projectors = {
            layer: dense_projector(soft_projector(moment, self.protection))
            for layer, moment in zip(self.projection.layers, self.moments, strict=True)
            if moment.any()
        }

    def phases(self) -> list[Phase]:
        training = [Train([*self.lora.parameters(), self.cosine.weight])]
        return [Solve(self.start_training), *training * (int((~self.absent_classes).sum()) > 1), Solve(self.fit_head)]

    def start_training(self) -> None:
        features, labels = self._task_features()
        sums = self.sums.shared() + Sums.zeros(sum(self.widths), len(self.sums.counts))
        sums.add(features, labels)
        self.cosine.weight.copy_(F.normalize(sums.by_class[:, : self.widths[0]]))
        self.measurements |= self._choose(sums, features, labels)
        for layer, projector in self.projection.projectors.items():
            layer.weight.copy_(layer.split(projector(layer.matrix()))[0])

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return {"task": self.task_loss_of(self.cosine(self.features(batch.x)[:, : self.widths[0]]), batch)}

    def fit_head(self) -> None:
        self.lora.merge()
        self.sums.shared().add(*self._task_features())
        self.solve_again()

    def solve_again(self) -> None:
        learnt = self.sums.counts.nonzero()[:, 0]
        chosen = self.measurements if "score_scale" in self.measurements else self.history[-1]["measurements"]
        solved = Solved(self.sums.of(learnt), self.widths, Settings(*(chosen[each.name] for each in fields(Settings))))
        cast(WhitenedHead, self.net.head).take(solved.head, learnt, chosen["score_scale"])

    def on_task_end(self) -> None:
        with self.inference(self.task.index):
            for batch in self.model.batches(self.task.train.sample_evenly(MOMENT_EXAMPLES)):
                by_layer = layer_calls(self.model, batch.x, self.projection.layers)
                for moment, (layer, calls) in zip(self.moments, by_layer, strict=True):
                    moment += gram(torch.cat([layer.rows(call) for call in calls]))

    def _task_features(self) -> tuple[Tensor, Tensor]:
        train = self.task.train.sample_evenly(len(self.task.train))
        with self.inference(self.task.index):
            return torch.cat([self.features(batch.x) for batch in self.model.batches(train)]), train.labels

    def _choose(self, sums: Sums, features: Tensor, labels: Tensor) -> dict[str, Any]:
        """Before training, since afterwards the adapter has seen every example that could be left out."""
        rows = (sums.counts[labels] > 1).nonzero()[:MOST_EXAMPLES, 0]
        if self.history and len(rows) < FEWEST_TO_CHOOSE:
            earlier = self.history[-1]["measurements"]
            return {name: earlier[name] for name in (*(each.name for each in fields(Settings)), "score_scale")}
        learnt = sums.counts.nonzero()[:, 0]
        sums, features, labels = KeptSums(sums).of(learnt), features[rows], torch.searchsorted(learnt, labels[rows])
        settings, scale = choose(sums, self.widths, features, labels), 1.0
        if len(rows):
            scale = best_scale(Solved(sums, self.widths, settings).left_out(features, labels).scores, labels)[0]
        return asdict(settings) | {"weights": list(settings.weights), "score_scale": scale}
