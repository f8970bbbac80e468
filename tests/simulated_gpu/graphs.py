"""Streams, memory pools and graphs."""

from weakref import WeakSet

import torch
from torch.utils._python_dispatch import _disable_current_modes

from simulated_gpu.device import state, tensors_in
from simulated_gpu.operators import execute


class Stream:
    def wait_stream(self, other):
        """All work is done in order."""


class Pool:
    def __init__(self):
        self.graphs, self.used = WeakSet(), False


class Graph:
    """The captured operators run again on the same tensors and numbers, and no Python around them does."""

    def capture_begin(self, pool):
        if pool.used and not pool.graphs:
            raise RuntimeError("this pool was released with the last of its graphs")
        pool.graphs.add(self)
        pool.used, self.calls, state.capturing = True, [], self

    def record(self, operator, args, kwargs, place, result):
        name = operator.overloadpacket.__name__
        only_shapes = torch.Tag.inplace_view in operator.tags or "empty" in name or name == "_unsafe_view"
        if operator.namespace == "aten" and not only_shapes:
            self.calls.append((operator, args, kwargs, place, tensors_in(result)))

    def capture_end(self):
        # Real capturing computes nothing. This one has, so it stands for the first replay.
        state.capturing, self.one_ahead = None, True

    def replay(self):
        if self.one_ahead:
            self.one_ahead = False
            return
        with (
            _disable_current_modes(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
            torch.autocast("cpu", enabled=False),
            torch.no_grad(),
        ):
            for operator, args, kwargs, place, outputs in self.calls:
                for output, value in zip(outputs, tensors_in(execute(operator, args, kwargs, place)), strict=True):
                    if output is not value:
                        output.copy_(value.reshape(output.shape))
