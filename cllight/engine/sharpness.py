"""For sharpness-aware steps (Foret et al., 2021): a climb that is undone, and a second pass that leaves no mark."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from cllight.attributes import setting
from cllight.autograd.gradient import Gradient
from cllight.engine.bookmarks import bookmark_contents, bookmark_draws, bookmark_values
from cllight.engine.containers import everything_in, is_container
from cllight.engine.contract import Learning
from cllight.internals import is_hook_register, times_written
from cllight.memory import Memory
from cllight.memory.replay import Reservoir
from cllight.networks import Backbone


@contextmanager
def climbed(method: Learning, slope: Gradient, radius: float) -> Iterator[None]:
    """Move the trained weights by radius · g/‖g‖. They come back exactly, and so do all running statistics."""
    ascent, trained = slope.copy(), set(method.trained)
    ascent.split_off([parameter for parameter in ascent.parameters if parameter not in trained])
    with _put_back(list(ascent.parameters)), _put_back(_statistics(method)):
        with torch.no_grad():
            ascent.scale(radius / ascent.dot(ascent).clamp_min(1e-24).sqrt())
            ascent.descend(-1.0)
        yield


def as_one_pass(method: Learning, first: Callable[[], Gradient], second: Callable[[Gradient], Gradient]) -> Gradient:
    """Run two passes on the same random numbers, attributes and memories, and keep only what the first one writes.

    Layers' statistics and untrained weights are copied beforehand, but other tensors may be too large for that. If the
    first pass changes one of those in place, the second sees the change, but cannot add to it.
    """
    network, home = set(method.model.net.modules()), type(method).__module__.partition(".")[0]
    modules = [module for module in method.modules() if module not in network]
    attributes = (value for module in modules for name, value in vars(module).items() if not is_hook_register(name))
    state = list(everything_in(attributes, home))
    containers = [*map(vars, modules), *(value for value in state if is_container(value, home))]
    writes = {value: times_written(value) for value in state if isinstance(value, Tensor)}
    with setting([module for module in modules if isinstance(module, Reservoir)], writes_in_place=False):
        rewind_state, rewind_draws = bookmark_contents(containers), bookmark_draws(method.device)
        of_layers = _statistics(method) + _untrained_weights(method, modules)
        rewind_layers = bookmark_values(of_layers)
        slope = first()
        return_to_end_of_first = bookmark_contents(containers)
        rewind_state()
        rewind_draws()
        written = [tensor for tensor, count in writes.items() if times_written(tensor) != count]
        with _put_back(written), _put_back(of_layers):
            rewind_layers()
            gradient = second(slope)
        return_to_end_of_first()
    return gradient


def _statistics(method: Learning) -> list[Tensor]:
    """The buffers of the network and of the method's own layers."""
    owners = [module for module in method.modules() if not isinstance(module, Memory)]
    return [buffer for module in owners for buffer in module.buffers(recurse=False)]


def _untrained_weights(method: Learning, modules: list[nn.Module]) -> list[Tensor]:
    """Such as a teacher's, which a loss may move through ``.data``, uncounted. A copy of a backbone is too large."""
    left_out: set[Tensor] = {
        weight for module in modules if isinstance(module, Backbone) for weight in module.parameters()
    }
    left_out.update(method.trained)
    return [weight for module in modules for weight in module.parameters(recurse=False) if weight not in left_out]


@contextmanager
def _put_back(tensors: list[Tensor]) -> Iterator[None]:
    go_back = bookmark_values(tensors)
    try:
        yield
    finally:
        go_back()
