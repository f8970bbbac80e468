"""Raw images in, one logit for each class out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn

from cllight.attributes import setting
from cllight.autograd.calls import Call, handling, has_unsafe_stride
from cllight.autograd.layers import record_calls
from cllight.errors import CllightError
from cllight.internals import BatchNorm
from cllight.networks.backbone import Backbone
from cllight.networks.body import Optimised

Statistics = Literal["stored", "batch"]


class Classifier(nn.Module):
    """Normalisation, a body and a linear head. With a head for each task, a head is a block of this one's rows."""

    gain: Tensor
    offset: Tensor

    def __init__(
        self,
        body: Any,
        example: Tensor,
        outputs: int,
        mean: Sequence[float],
        std: Sequence[float],
        fast_paths: bool = True,
    ) -> None:
        super().__init__()
        pretrained = isinstance(body, Backbone)  # it keeps its own preprocessing and statistics
        mean, std = ([0.0], [1.0]) if pretrained else (mean, std)
        spread = torch.tensor(std).view(-1, 1, 1)
        self.register_buffer("gain", 1 / (255 * spread))
        self.register_buffer("offset", -torch.tensor(mean).view(-1, 1, 1) / spread)
        shape = tuple(example.shape[1:])
        if hasattr(body, "build"):
            body.build(shape)
        self.body: nn.Module = body
        self.expansion: nn.Module = nn.Identity()
        self.fast_paths = fast_paths
        for module in body.modules():
            if isinstance(module, Optimised):
                module.fast = fast_paths
        self.find_norms()
        self.has_unsafe_strides = False
        try:
            with torch.no_grad(), self.mode():
                features, calls = record_calls(lambda: self.features(example.cpu()))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise CllightError(f"the network cannot take inputs of shape {shape}: {error}") from error
        # A layer may be used only in training, and a convolution may have no layer.
        convolutions = [(layer.weight, layer.stride) for layer in body.modules() if isinstance(layer, nn.Conv2d)]
        convolutions += [(call.weight, call.geometry.stride) for call in calls if call.geometry]
        self.has_unsafe_strides = any(has_unsafe_stride(weight, stride) for weight, stride in convolutions)
        # Dropout inflates the variances that a later norm sees, which can cost a test tens of points.
        self.noisy_statistics = bool(self.norms) and self._draws_in_training(example.cpu())
        self.head: nn.Linear = getattr(body, "make_head", nn.Linear)(features.shape[1], outputs)
        for module in self.modules():
            if isinstance(module, nn.Conv2d) and fast_paths:
                module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)

    def find_norms(self) -> None:
        modules = () if isinstance(self.body, Backbone) else self.body.modules()
        self.norms = [module for module in modules if isinstance(module, BatchNorm)]
        for norm in self.norms:
            _keep_statistics(norm, self.gain)

    def _draws_in_training(self, example: Tensor) -> bool:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), self.mode(dropout=True):
            before = torch.get_rng_state()
            self.features(example)
            return not torch.equal(before, torch.get_rng_state())

    def normalised(self, inputs: Tensor) -> Tensor:
        """The body's inputs. Only uint8 images change; floating-point inputs are taken as they are."""
        x = inputs.to(self.gain.dtype)
        return x.mul_(self.gain).add_(self.offset) if inputs.dtype == torch.uint8 else x

    def features(self, inputs: Tensor) -> Tensor:
        """The head's inputs."""
        x = self.normalised(inputs if self.fast_paths else inputs.contiguous())
        if not self.has_unsafe_strides:
            return self.expansion(self.body(x).flatten(1))
        with handling(Call.run):  # watching calls costs time, so other networks go without
            return self.expansion(self.body(x).flatten(1))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.features(inputs))

    @contextmanager
    def mode(self, statistics: Statistics = "stored", dropout: bool = False) -> Iterator[None]:
        """Run without changing the stored statistics, normalising by them or by each batch's own."""
        with (
            setting(self.modules(), training=dropout),
            setting(self.norms, training=statistics == "batch", track_running_stats=False),
        ):
            yield


def _keep_statistics(norm: BatchNorm, like: Tensor) -> None:
    """Give a batch norm stored statistics if it has none, so that a prediction need not depend on its batch."""
    if norm.running_mean is None:
        norm.track_running_stats = True
        norm.running_mean, norm.running_var = like.new_zeros(norm.num_features), like.new_ones(norm.num_features)
        norm.num_batches_tracked = torch.tensor(0, device=like.device)
