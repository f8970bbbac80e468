"""A learner's frozen backbone under torch: for a GPU, for an export, and where it has no ONNX form."""

import re
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from cllight.data.feature_cache import extract
from cllight.data.own_output import BACKBONE_FILE
from cllight.engine.checkpoint_file import load_checkpoint
from cllight.errors import CllightError, require
from cllight.networks.backbone import Backbone
from cllight.networks.pretrained import Pretrained
from cllight.serving.framing import framed
from cllight.serving.model import Encoder
from cllight.serving.stored import Network


def require_self_contained(name: str, architecture: Mapping[str, Any] | None) -> None:
    """Refuse a saved timm model that could be built only by reading a hub, or a file outside the learner."""
    name, arguments = (architecture["name"], architecture["arguments"]) if architecture else (name, {})
    known = re.fullmatch(r"[\w.-]+", name) and timm.is_model(name)
    require(known and "checkpoint_path" not in arguments, f"this learner's network, {name}, is not one of timm's own")


def restored_backbone(run: Path, network: Network, backbone: Backbone | None = None) -> Pretrained:
    """Into ``backbone``, if one has been made from the learner's options already."""
    backbone, weights = backbone or Backbone(**network.arguments), run / BACKBONE_FILE
    backbone.version, backbone.architecture = network.state["version"], network.state["architecture"]
    backbone.takes_photos = True
    require_self_contained(backbone.name, backbone.architecture)
    require(weights.exists(), f"{weights} is missing; copy the learner's whole folder")
    try:
        backbone.restore(load_checkpoint(weights, "restore it from a copy")["weights"])
    except (KeyError, RuntimeError) as error:
        raise CllightError(f"{weights} is not this learner's backbone; restore it from a copy") from error
    backbone.set_extra_state(network.state)
    return backbone.pretrained


def torch_encoder(run: Path, network: Network, device: str) -> Encoder:
    require(device == "cpu" or torch.cuda.is_available(), "torch finds no CUDA device")
    pretrained, one_at_a_time = restored_backbone(run, network), threading.Lock()

    def features(pixels: np.ndarray) -> np.ndarray:
        with one_at_a_time:  # a pass sets hooks on the model, and switches of torch's own
            return extract(pretrained, torch.from_numpy(pixels).to(device)).cpu().numpy()

    return Encoder(network.side, partial(framed, side=network.side, crop=pretrained.framing), features)
