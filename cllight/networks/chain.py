"""Any timm model in two parts, where its last modules simply pass one tensor along."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cllight.networks.adapters.base import Changes
from cllight.networks.readout import collect


class Link(NamedTuple):
    module: str
    arguments: tuple[Any, ...]  # after the tensor
    keywords: dict[str, Any]


class _Reached(Exception):
    """Ends a pass at the upper part, with that part's input."""


class ChainSplit:
    """The upper part is ``links`` and then the model's pooling."""

    def __init__(self, links: list[Link]) -> None:
        self.links = links

    def upper_modules(self, model: Any) -> list[nn.Module]:
        return [model.get_submodule(link.module) for link in self.links]

    def lower(self, model: Any, x: Tensor) -> Tensor:
        def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            raise _Reached(inputs[0])

        with model.get_submodule(self.links[0].module).register_forward_pre_hook(stop, prepend=True):
            try:
                model.forward_features(x)
            except _Reached as reached:
                return reached.args[0]
        raise AssertionError("the model has left out a block")

    def upper(self, model: Any, x: Tensor, changes: Changes, needs_every_token: bool) -> Tensor:
        following = [*(link.module for link in self.links[1:]), ""]
        for module, link, after in zip(self.upper_modules(model), self.links, following, strict=True):
            keywords = {name: _like(value, x) for name, value in link.keywords.items()}
            x = module(x, *(_like(value, x) for value in link.arguments), **keywords)
            stage = link.module
            while (stage := stage.rpartition(".")[0]) and not after.startswith(f"{stage}."):
                collect(model.get_submodule(stage), None, x)  # the stage that was split is never itself called
        return model.forward_head(x)


def _like(value: Any, x: Tensor) -> Any:
    """Such as rotary embeddings, which were recorded before the model was moved or converted."""
    return value.to(x) if isinstance(value, Tensor) and value.is_floating_point() else value


@torch.no_grad()
def find_chain(model: Any, first: str, images: Tensor) -> ChainSplit | None:
    """The split below the module ``first``, if it gives the model's own output. It takes three images."""
    links = _links_from(model, first, images[:1]) if first else []
    if not links:
        return None
    split, others = ChainSplit(links), images[1:]
    with suppress(RuntimeError, TypeError):  # a recorded argument may have suited only the first batch
        if torch.equal(split.upper(model, split.lower(model, others), Changes(), True), model(others)):
            return split
    return None


def _links_from(model: Any, first: str, images: Tensor) -> list[Link]:
    """Empty unless each module from ``first`` on is given just what the one before it returned."""
    links: list[Link] = []
    inputs: list[Any] = []
    outputs: list[Any] = []

    def recorder(name: str) -> Any:
        def record(_: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any], output: Any) -> None:
            if links or name == first:
                links.append(Link(name, arguments[1:], keywords))
                inputs.append(arguments[0] if arguments else None)
                outputs.append(output)

        return record

    with ExitStack() as hooks:
        for name, module in _beside(model, "", first):
            hooks.enter_context(module.register_forward_hook(recorder(name), with_kwargs=True))
        inputs.append(model.forward_features(images))
    unbroken = all(given is taken for given, taken in zip(outputs, inputs[1:], strict=True))
    return links if unbroken and all(isinstance(value, Tensor) for value in inputs) else []


def _beside(parent: nn.Module, prefix: str, first: str) -> Iterator[tuple[str, nn.Module]]:
    """``first``, and the largest modules that do not hold it."""
    for name, module in parent.named_children():
        if first.startswith(f"{prefix}{name}.") or isinstance(module, nn.ModuleList):
            yield from _beside(module, f"{prefix}{name}.", first)
        else:
            yield f"{prefix}{name}", module
