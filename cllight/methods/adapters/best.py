"""LoRA that keeps off the inputs of old tasks, under a whitened head that also reads frozen blocks."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.callbacks.representations import layer_calls
from cllight.data.examples import Batch
from cllight.engine.phases import Phase, Solve, Terms, Train
from cllight.errors import require_non_negative, require_positive
from cllight.heads.choosing import MOST_EXAMPLES
from cllight.heads.sums import Sums
from cllight.heads.tally import Tally
from cllight.heads.whitened import Solved
from cllight.linalg import gram
from cllight.memory.base import TensorList
from cllight.methods.adapters.base import AdapterMethod
from cllight.methods.closed_form.base import FEWEST_TO_CHOOSE, best_scale
from cllight.methods.closed_form.whitened_means import KeptSums, WhitenedHead
from cllight.methods.projection.parts import LayerProjection
from cllight.model.evaluation import Score, evaluate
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
    score_scale: Tensor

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
        net.head = WhitenedHead(net.head.in_features, net.head.out_features).requires_grad_(False)
        return net

    def build(self) -> None:
        classes = self.net.head.out_features
        self.sums = KeptSums(Sums.zeros(sum(self.widths), classes))
        self.tally = Tally(self.widths)
        self.register_buffer("score_scale", torch.ones(()))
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
        has_rivals = int((~self.absent_classes).sum()) > 1
        if not has_rivals:
            self.notify("a task with one class trains no adapter, and only joins the head")
        adapting = [Train([*self.lora.parameters(), self.cosine.weight])] if has_rivals else []
        return [Solve(self.look_at_task), *adapting, Solve(self.fit_head)]

    def look_at_task(self) -> None:
        """The head's settings are tried now, since afterwards the adapter has seen every example to leave out."""
        features, labels = self._task_features()
        sums = KeptSums(Sums(*(tensor.clone() for tensor in self.sums.buffers())))
        sums.shared().add(features, labels)
        self._try_settings(sums, features, labels)
        self.cosine.weight.copy_(F.normalize(sums.by_class[:, : self.widths[0]]))
        for layer, projector in self.projection.projectors.items():
            layer.weight.copy_(layer.split(projector(layer.matrix()))[0])

    def loss(self, batch: Batch) -> Terms:
        return {"task": self.task_loss_of(self._training_logits(batch), batch)}

    def validate(self) -> Score:
        with self.inference(self.task.index):
            return evaluate(self.model, self.task.validation, self._training_logits)

    def fit_head(self) -> None:
        self.lora.merge()
        self.sums.shared().add(*self._task_features())
        self.solve_again()
        self.measurements |= asdict(self.tally.best()) | {"score_scale": float(self.score_scale)}

    def solve_again(self) -> None:
        """A learner also calls this, once its classes have changed."""
        learnt = self.sums.counts.nonzero()[:, 0]
        solved = Solved(self.sums.of(learnt), self.widths, self.tally.best())
        cast(WhitenedHead, self.net.head).take(solved.head, learnt, float(self.score_scale))

    def on_task_end(self) -> None:
        with self.inference(self.task.index):
            for batch in self.model.batches(self.task.train.sample_evenly(MOMENT_EXAMPLES)):
                by_layer = layer_calls(self.model, batch.x, self.projection.layers)
                for moment, (layer, calls) in zip(self.moments, by_layer, strict=True):
                    moment += gram(torch.cat([layer.rows(call) for call in calls]))

    def _training_logits(self, batch: Batch) -> Tensor:
        return self.local(self.cosine(self.features(batch.x)[:, : self.widths[0]]))

    def _task_features(self) -> tuple[Tensor, Tensor]:
        """With their labels. The classes take turns, so the first rows are an even sample."""
        train = self.task.train.sample_evenly(len(self.task.train))
        with self.inference(self.task.index):
            return torch.cat([self.features(batch.x) for batch in self.model.batches(train)]), train.labels

    def _try_settings(self, kept: KeptSums, features: Tensor, labels: Tensor) -> None:
        learnt = kept.counts.nonzero()[:, 0]
        sums, labels = kept.of(learnt), torch.searchsorted(learnt, labels)
        self.tally.add(sums, features, labels)
        rows = (sums.counts[labels] > 1).nonzero()[:MOST_EXAMPLES, 0]
        if len(rows) >= FEWEST_TO_CHOOSE and len(labels[rows].unique()) > 1:
            answers = Solved(sums, self.widths, self.tally.best()).left_out(features[rows], labels[rows])
            self.score_scale.fill_(best_scale(answers.scores, labels[rows])[0])
