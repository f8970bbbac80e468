"""Class gradient projection (Chen et al., 2022)."""

from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import Callback
from torch import Tensor, nn

from cllight.callbacks.class_bases import ClassBases
from cllight.data.augment import crop_and_flip
from cllight.data.augmix import augmix
from cllight.data.examples import Batch
from cllight.errors import require, require_non_negative, require_positive
from cllight.memory.class_groups import ClassGroups
from cllight.methods.projection.projected import Sampled
from cllight.spaces.projector import product_projector


def contrastive_loss(features: Tensor, views: Tensor, temperature: float) -> Tensor:
    """Each example against its own view, with the other views and the other examples as negatives."""
    features, views = F.normalize(features), F.normalize(views)
    own = torch.arange(len(features), device=features.device)
    among = (features @ features.T).masked_fill(own[:, None] == own, -torch.inf)
    return F.cross_entropy(torch.cat([features @ views.T, among], dim=1) / temperature, own)


class CGP(Sampled):
    """Project off a basis for each group of similar classes, and learn features that ignore augmentation.

    Args:
        similarity: θ. Classes whose mean inputs have a higher absolute cosine share a group.
        contrast: μ, the weight of the contrastive loss.
        temperature: τ of that loss.
    """

    static_step = True

    def __init__(self, similarity: float = 0.7, contrast: float = 0.1, temperature: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_non_negative(similarity=similarity, contrast=contrast)
        require_positive(temperature=temperature)
        self.similarity, self.contrast, self.temperature = similarity, contrast, temperature
        self.groups = nn.ModuleList()

    def build(self) -> None:
        super().build()
        has_images = self.stream.example.dtype == torch.uint8
        require(
            has_images or not self.contrast, "CGP's contrastive loss augments images, not features: --model.contrast 0"
        )
        self.groups.extend(ClassGroups() for _ in self.shared_layers)

    def configure_callbacks(self) -> list[Callback]:
        return [ClassBases(self.groups, self.sampling, self.similarity)]

    def prepare_task(self) -> None:
        if self.cursor.task:
            self.projectors = {layer: product_projector(groups.bases) for layer, groups in self.each_layer(self.groups)}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        if not self.contrast:
            return super().loss(batch)
        features = self.features(batch.x)
        with self.net.mode("batch", dropout=True):
            views = self.features(augmix(crop_and_flip(batch.original, padding=4, flip=True)))
        return {
            "task": self.task_loss(self.restrict(self.net.head(features), batch.task), batch.y),
            "contrastive": self.contrast * contrastive_loss(features, views, self.temperature),
        }

    def on_task_end(self) -> None:
        widths = [[basis.shape[1] for basis in groups.bases] for _, groups in self.each_layer(self.groups)]
        ranks = [min(sum(each), layer.width) for layer, each in self.each_layer(widths)]
        self.report_ranks(ranks, [max(each) == layer.width for layer, each in self.each_layer(widths)])
