"""Passes through a network as f(θ₀) + J(θ − θ₀), so that any training code can train that in the network's place.

One forward-mode pass gives both terms. Only the second depends on θ, so every derivative is the linear model's.
"""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.forward_ad import dual_level, make_dual
from torch.overrides import TorchFunctionMode

from cllight.errors import require
from cllight.internals import times_written
from cllight.ntk.forward_rules import RULES, RunningStatistics, summed


class Anchor(NamedTuple):
    weight: Tensor
    start: Tensor  # its θ₀
    writes: int

    @property
    def may_have_moved(self) -> bool:
        return self.weight.requires_grad or times_written(self.weight) != self.writes


class Expansion(TorchFunctionMode):
    """Inside ``installed``, ``run`` expands a function to first order in every weight that has an anchor.

    A weight is replaced only as it reaches torch, so handlers and optimisers still know it by its identity.

    Args:
        network: Weights that ``functional_call`` puts in the places of its own are expanded around the same anchors.
        exact: Modules at the network's end that are applied as they are, to the expansion of what precedes them.
    """

    def __init__(self, network: nn.Module, exact: Sequence[nn.Module] = ()) -> None:
        super().__init__()
        self.network, self.exact = network, exact
        self.anchors: dict[int, Anchor] = {}
        self.rules = RULES | {F.batch_norm: RunningStatistics().batch_norm}
        self._places: dict[str, Anchor] = {}
        self._duals: dict[int, tuple[Tensor, Tensor]] | None = None  # a dictionary during a pass
        with warnings.catch_warnings(action="ignore"), dual_level():  # on first use, torch warns of its own imports
            make_dual(torch.zeros(()), torch.zeros(()))

    def anchor(self, weights: Iterable[Tensor]) -> None:
        """At their present values, unless they have an anchor. A frozen weight counts only once it has been changed."""
        exact = {id(weight) for module in self.exact for weight in module.parameters()}
        for weight in weights:
            if id(weight) not in exact and id(weight) not in self.anchors:
                self.anchors[id(weight)] = Anchor(weight, weight.detach().clone(), times_written(weight))
        named = self.network.named_parameters()
        self._places = {name: self.anchors[id(weight)] for name, weight in named if id(weight) in self.anchors}

    @property
    def is_running(self) -> bool:
        return self._duals is not None

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Enter it before any other torch function mode, so that it sees each call last."""
        with ExitStack() as stack:
            # A copy of the network takes its hooks along, and with a bound method it would copy this object.
            stack.enter_context(self.network.register_forward_pre_hook(lambda network, _: self._follow(network)))
            for module in self.exact:
                stack.enter_context(module.register_forward_pre_hook(lambda _, inputs: tuple(map(summed, inputs))))
            stack.enter_context(self)
            yield

    def run(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if self.is_running or not self.anchors:
            return function(x)
        with dual_level():
            self._duals = {}
            try:
                y = function(x)
            finally:
                self._duals = None
            return summed(y)

    def _follow(self, network: nn.Module) -> None:
        if self._duals is None or network is not self.network:
            return
        for name, weight in network.named_parameters():
            if (anchor := self._places.get(name)) and weight is not anchor.weight:
                self._duals[id(weight)] = weight, _around(anchor.start, weight)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if self._duals is None or func == Tensor.requires_grad.__get__:  # type: ignore[attr-defined]
            return func(*args, **(kwargs or {}))
        keywords = {name: self._dual(value) for name, value in (kwargs or {}).items()}
        return self.rules.get(func, func)(*map(self._dual, args), **keywords)

    def _dual(self, value: Any) -> Any:
        assert self._duals is not None
        if type(value) in (list, tuple):
            return type(value)(map(self._dual, value))
        anchor = self.anchors.get(id(value))
        if anchor and id(value) not in self._duals and anchor.may_have_moved:
            self._duals[id(value)] = value, _around(anchor.start, value)
        return self._duals[id(value)][1] if id(value) in self._duals else value


@torch.enable_grad()  # it serves the whole pass, of which only a part may be without gradients
def _around(start: Tensor, weight: Tensor) -> Tensor:
    return make_dual(start, summed(weight) - start)


class Linearised(nn.Module):
    """A copy of ``network`` that is linear in its trainable parameters, around their present values.

    Train it as you would the network. Dropout and batch norm follow its ``train`` and ``eval``.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        trained = [weight for weight in network.parameters() if weight.requires_grad]
        require(trained, "a linearisation needs trainable parameters")
        self.network = copy.deepcopy(network)
        self.expansion = Expansion(self.network)
        self.expansion.anchor(weight for weight in self.network.parameters() if weight.requires_grad)
        self._kind = self._kind_of_weights()

    def _kind_of_weights(self) -> list[tuple[torch.device, torch.dtype]]:
        return [(weight.device, weight.dtype) for weight in self.network.parameters()]

    def forward(self, x: Tensor) -> Tensor:
        require(self._kind == self._kind_of_weights(), "move or convert a network before linearising it, not after")
        with self.expansion.installed():
            return self.expansion.run(self.network, x)
