"""A published timm model with its own preprocessing."""

import hashlib
from functools import cached_property

import torch
from torch import Tensor

from cllight.attributes import setting
from cllight.networks.body import Optimised
from cllight.networks.preprocessing import Preprocessing
from cllight.networks.readout import READOUT_VERSION, BlockReadout, Readout
from cllight.networks.timm_body import TimmPart

PREPROCESSING_VERSION = 1  # raise it when the same settings come to give other features, so that none is reused


class Pretrained(Optimised):
    """Pixels in [0, 1] of any size to features, by the model's own resizing, crop and normalisation."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: TimmPart, size: int | None, takes_photos: bool, readout: Readout) -> None:
        from timm.data import resolve_model_data_config

        super().__init__()
        backbone.read_architecture()
        options = backbone.options
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # for any weights that the published file leaves out
            self.model = backbone.create_model(size, **{"pretrained": True, **options}).requires_grad_(False).eval()
        config = resolve_model_data_config(self.model)
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(config[statistic]).view(-1, 1, 1))
        self.preprocessing = Preprocessing.of(config, size or options.get("img_size"))
        self.architecture = backbone.architecture
        self.description = f"{backbone.name} {sorted(options.items())}"
        if backbone.version == 1:
            self.preprocessing = self.preprocessing.as_in_version_1()
        elif self.architecture:
            self.description += f" {self.architecture['name']} {sorted(self.architecture['arguments'].items())}"
        # Photos are stored at one size. Where a centre square would not do, this prepares them as they are read.
        needs_whole_photo = takes_photos and not self.preprocessing.sees_centre_square
        self.framing = self.preprocessing if needs_whole_photo else None
        self.readout = None if readout == "last" else BlockReadout(self.model, centres=readout == "centres")

    @property
    def resized(self) -> int:
        return max(self.preprocessing.resized)

    def forward(self, x: Tensor) -> Tensor:
        groups = self._groups(self.prepared(x))
        return torch.cat(groups, dim=1) if self.readout else groups[0]

    def prepared(self, x: Tensor) -> Tensor:
        """What the timm model is given."""
        sized = x[:, :3] if self.framing else self.preprocessing(x[:, :3])
        return ((sized - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def _groups(self, x: Tensor) -> list[Tensor]:
        return self.readout.groups(self.model, x) if self.readout else [self.model(x)]

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """Of the groups of features that ``forward`` joins. The first is the model's own output."""
        with torch.no_grad(), setting(self.modules(), training=False):
            groups = self._groups(self.mean.new_zeros(1, 3, *self.preprocessing.size))
        return tuple(group[0].numel() for group in groups)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the architecture, any weight, the preprocessing or the readout."""
        steps = self.preprocessing
        settings = PREPROCESSING_VERSION, self.description, steps.size[1], steps.resized[1], steps.interpolation
        digest = hashlib.sha256(repr(settings).encode())
        if not steps.sees_centre_square:
            digest.update(repr((steps.size, steps.resized, steps.mode, bool(self.framing))).encode())
        if self.readout:
            digest.update(repr((READOUT_VERSION, self.readout.taps)).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:24]
