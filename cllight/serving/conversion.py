"""Convert a frozen backbone to ONNX, once for all the learners that use it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cllight.cropping import Crop
from cllight.errors import CllightError, require
from cllight.model import MASKED_LOGIT
from cllight.networks.pretrained import Pretrained
from cllight.serving import onnx_format
from cllight.serving.graphs import (
    BACKBONE_GRAPH,
    Bundle,
    backbone_source,
    discard,
    in_cache,
    read_bundle,
)
from cllight.serving.runtime import Session

TOLERANCE = 2e-4  # of the largest output
THROUGH_TORCH = "so this learner will predict through PyTorch, which starts more slowly"
log = logging.getLogger("cllight")


class NoGraphError(CllightError):
    """A network cannot be traced, or has no ONNX form that gives its answers."""


class _Features(nn.Module):
    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        self.pretrained = pretrained

    def forward(self, images: Tensor) -> Tensor:
        return self.pretrained(images.float() / 255).flatten(1)


def keep_converted(pretrained: Pretrained, side: int, run_folder: Path) -> None:
    """Make sure that the learner's folder holds its backbone's graph, or the reason why there is none."""
    kept = run_folder / BACKBONE_GRAPH
    if not _is_settled(read_bundle(kept, backbone_source(pretrained.fingerprint, side))):
        bundle = converted_backbone(pretrained, side)
        discard(run_folder, BACKBONE_GRAPH)
        bundle.write(kept)


def converted_backbone(pretrained: Pretrained, side: int) -> Bundle:
    """From the user's cache, which gets it first if need be."""
    source = backbone_source(pretrained.fingerprint, side)
    bundle = read_bundle(in_cache(source), source)
    if not bundle or not _is_settled(bundle):
        bundle = _convert(pretrained, side, source)
        bundle.write(in_cache(source))
    return bundle


def _is_settled(bundle: Bundle | None) -> bool:
    """A failure is tried again only under other versions of the libraries."""
    return bundle is not None and (bool(bundle.graphs) or bundle.description.get("failed_under") == _versions())


def _versions() -> list[str]:
    return [version(package) for package in ("torch", "timm", "onnxscript", "onnxruntime")]


def _convert(pretrained: Pretrained, side: int, source: str) -> Bundle:
    try:
        with _on_cpu(pretrained):
            graph = graph_of(_Features(pretrained).eval(), pictures_for(pretrained, side))
    except NoGraphError as error:
        log.warning(f"{error}, {THROUGH_TORCH}")
        return Bundle(source, {"failure": str(error), "failed_under": _versions()}, {})
    return Bundle(source, {"crop": crop_of(pretrained)}, {"features": graph})


def crop_of(pretrained: Pretrained | None) -> dict[str, Any] | None:
    """None where photos are read as their centre square."""
    crop = pretrained and pretrained.framing
    return {field.name: getattr(crop, field.name) for field in fields(Crop)} if crop else None


def pictures_for(pretrained: Pretrained | None, side: int) -> Tensor:
    """To check a graph with, of the size that photos are framed to."""
    crop = crop_of(pretrained)
    return onnx_format.blotchy_pictures(3, (3, *(crop["size"] if crop else (side, side))))


@contextmanager
def _on_cpu(pretrained: Pretrained) -> Iterator[None]:
    device = pretrained.mean.device
    try:
        pretrained.cpu()
        yield
    finally:
        pretrained.to(device)


def graph_of(module: nn.Module, batch: Tensor) -> bytes:
    """For one example at a time, which is as fast on a CPU, and which nearly any network can be traced with."""
    try:
        return _checked_graph(module, batch)
    except CllightError as error:
        raise NoGraphError(str(error)) from error


@torch.no_grad()
def _checked_graph(module: nn.Module, batch: Tensor) -> bytes:
    examples = [example.clone(memory_format=torch.contiguous_format) for example in batch.split(1)]
    with torch.random.fork_rng(devices=[]):
        expected = [module(example) for example in examples]
        content = onnx_format.converted(onnx_format.traced(module, examples[0]), "inputs", "outputs")
    session = Session(content)
    for example, wanted in zip(examples, expected, strict=True):
        found = torch.from_numpy(session(example.numpy()))
        largest = float(wanted.masked_fill(wanted <= MASKED_LOGIT / 2, 0).abs().max())
        same = found.shape == wanted.shape and torch.allclose(found, wanted, 1e-6, TOLERANCE * largest)
        require(same, onnx_format.OTHER_ANSWERS)
    return content
