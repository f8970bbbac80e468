"""A pretrained timm model, frozen or with its last blocks trainable."""

import hashlib
import json
from functools import cached_property, lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.attributes import setting
from cllight.errors import require, require_non_negative, require_positive
from cllight.networks.timm_body import create_timm_model

PREPROCESSING_VERSION = 1  # raise it when ``Pretrained.forward`` changes, so that cached features are not reused


class Pretrained(nn.Module):
    """Pixels in [0, 1] of any size to features, by the model's own resizing, centre crop and normalisation."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, image_size: int | None, options: dict[str, Any], download: bool = True) -> None:
        from timm.data import resolve_model_data_config

        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # for any weights that the published file leaves out
            arguments = {"pretrained": True, **options} | ({} if download else {"pretrained": False})
            self.model = create_timm_model(name, image_size=image_size, **arguments).requires_grad_(False).eval()
        config = resolve_model_data_config(self.model)
        self.size: int = image_size or options.get("img_size") or config["input_size"][-1]
        self.resized = int(self.size / config["crop_pct"])
        self.interpolation = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(config[statistic]).view(-1, 1, 1))
        self.description = f"{name} {sorted(options.items())}"

    def forward(self, x: Tensor) -> Tensor:
        scaled = [self.resized * side // min(x.shape[2:]) for side in x.shape[2:]]
        if scaled != list(x.shape[2:]):
            x = F.interpolate(x, scaled, mode=self.interpolation, antialias=True).clamp(0, 1)
        top, left = (round((side - self.size) / 2) for side in scaled)
        x = (x[:, :3, top : top + self.size, left : left + self.size] - self.mean) / self.std
        return self.model(x.contiguous(memory_format=torch.channels_last))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the architecture, any weight, or the preprocessing."""
        settings = PREPROCESSING_VERSION, self.description, self.size, self.resized, self.interpolation
        digest = hashlib.sha256(repr(settings).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:24]


class Backbone(nn.Module):
    """A pretrained timm model. While it is frozen it runs once for each image, and its features are cached on disk.

    Args:
        name: The model's name in timm, with its tag; a bare name may load other weights.
        unfrozen_blocks: Train this many of the last blocks. The whole model then runs at every step.
        image_size: The side of the images it sees, if not that of its pretraining.
        options: Further arguments of ``timm.create_model``, such as ``img_size``.
    """

    as_pretrained = True

    def __init__(
        self,
        name: str = "resnet18.tv_in1k",
        unfrozen_blocks: int = 0,
        image_size: int | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        require_non_negative(unfrozen_blocks=unfrozen_blocks)
        require_positive(image_size=image_size)
        self.name, self.options = name, options or {}
        self.unfrozen_blocks, self.image_size = unfrozen_blocks, image_size
        self.frozen = unfrozen_blocks == 0
        self.static_step = self.frozen
        self.download = True  # off where saved weights will be loaded

    @property
    def pretrained(self) -> Pretrained:
        """A frozen model is no submodule, so checkpoints hold only its fingerprint."""
        if "_model" not in vars(self):
            if self.frozen:
                vars(self)["_model"] = _load(self.name, self.image_size, json.dumps(self.options))
            else:
                vars(self)["_model"] = Pretrained(self.name, self.image_size, self.options, self.download).train()
        return vars(self)["_model"]

    def restore(self, weights: dict[str, Tensor]) -> None:
        """Take a frozen model's weights from a saved copy."""
        model = vars(self)["_model"] = Pretrained(self.name, self.image_size, self.options, download=False)
        model.load_state_dict(weights)

    def build(self, shape: tuple[int, ...]) -> None:
        if self.frozen:
            return
        from timm.models import group_parameters

        self.trained = self.pretrained
        model: Any = self.trained.model
        by_depth = group_parameters(model, model.group_matcher(coarse=False))
        groups = [[model.get_parameter(name) for name in by_depth[depth]] for depth in sorted(by_depth)]
        blocks = [index for index, group in enumerate(groups) if any(each.ndim > 1 for each in group)]
        require(self.unfrozen_blocks <= len(blocks), f"{self.name} has only {len(blocks)} blocks to unfreeze")
        for group in groups[blocks[-self.unfrozen_blocks] :]:
            for parameter in group:
                parameter.requires_grad_()

    def forward(self, x: Tensor) -> Tensor:
        """Features pass through; images are run without dropout and on the pretrained batch-norm statistics."""
        if x.ndim == 2:
            return x
        with setting(self.pretrained.modules(), training=False):
            return self.pretrained(x)

    def get_extra_state(self) -> Any:
        return self.pretrained.fingerprint if self.frozen else None

    def set_extra_state(self, state: Any) -> None:
        require(state == self.get_extra_state(), f"the weights of {self.name} are not those that this run began with")


def _load(name: str, image_size: int | None, options: str) -> Pretrained:
    """A table's worker loads a published model once. One with options may name a local file, which can change."""
    local = "pretrained_cfg" in options or "checkpoint_path" in options or name.startswith("local-dir:")
    return (_load_once.__wrapped__ if local else _load_once)(name, image_size, options)


@lru_cache(maxsize=1)
def _load_once(name: str, image_size: int | None, options: str) -> Pretrained:
    return Pretrained(name, image_size, json.loads(options))
