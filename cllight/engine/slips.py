"""Mistakes in a method that torch would pass over in silence."""

from collections.abc import Collection, Iterator

from torch import Tensor, nn

from cllight.callbacks.base import Part
from cllight.errors import require


def check_modules(method: nn.Module, parts: Collection[Part]) -> None:
    """After a boundary."""
    for name, _ in method.named_children():
        advice = f"assign self.{name} in __init__ instead"
        require(not hasattr(type(method), name), f"the class attribute {name} hides the module of that name: {advice}")
    for name, value in (*vars(method).items(), *method.named_children()):
        require(not isinstance(value, Part) or value in parts, f"make the part self.{name} in __init__ or build")


def check_leaves(loss: Tensor, method: nn.Module, trained: Collection[Tensor], held: Collection[object]) -> None:
    """Whatever the loss could teach must be registered. ``held`` is what lies in the method's plain attributes."""
    found, attributes = {*method.parameters(), *trained}, set(map(id, held))
    require(
        all(leaf in found or not (isinstance(leaf, nn.Parameter) or id(leaf) in attributes) for leaf in _leaves(loss)),
        "the loss uses a parameter that would never be trained, since torch cannot find it: make it an nn.Parameter "
        "and an attribute, and use nn.ParameterList or nn.ModuleList in place of a plain list or dictionary",
    )


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    pending, seen = [loss.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable
