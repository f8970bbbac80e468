"""Importing this module puts the simulated device in the place of ``torch.cuda``."""

import importlib
from contextlib import nullcontext

import torch

from simulated_gpu import tensors
from simulated_gpu.device import state, wait_for_device
from simulated_gpu.graphs import Graph, Pool, Stream
from simulated_gpu.operators import OnDevice


def _nothing(*args, **kwargs):
    pass


def _always(value):
    return lambda *args, **kwargs: value


def _replace_cuda():
    generator = state.generator
    vars(torch.cuda).update(
        simulated=True,
        is_available=_always(True),
        is_initialized=_always(True),
        is_bf16_supported=_always(True),
        device_count=_always(1),
        current_device=_always(0),
        get_device_name=_always("simulated GPU"),
        get_device_capability=_always((8, 0)),
        max_memory_allocated=_always(1),
        _lazy_init=_nothing,
        init=_nothing,
        set_device=_nothing,
        empty_cache=_nothing,
        reset_peak_memory_stats=_nothing,
        synchronize=lambda *_: wait_for_device("synchronize"),
        set_sync_debug_mode=lambda mode: setattr(state, "waiting_is_error", mode == "error"),
        manual_seed=generator.manual_seed,
        manual_seed_all=generator.manual_seed,
        get_rng_state=lambda *_: generator.get_state(),
        get_rng_state_all=lambda: [generator.get_state()],
        set_rng_state=lambda saved, *_: generator.set_state(saved),
        set_rng_state_all=lambda saved: generator.set_state(saved[0]),
        Stream=Stream,
        current_stream=_always(Stream()),
        stream=_always(nullcontext()),
        CUDAGraph=Graph,
        graph_pool_handle=Pool,
        is_current_stream_capturing=lambda: state.capturing is not None,
    )
    torch._C._cuda_clearCublasWorkspaces = _nothing
    for name in dir(torch.optim.Optimizer):
        if name.endswith("graph_capture_health_check"):
            setattr(torch.optim.Optimizer, name, _nothing)


def _use_the_cpus_autocast():
    start, is_enabled, dtype = torch.autocast.__init__, torch.is_autocast_enabled, torch.get_autocast_dtype
    torch.autocast.__init__ = lambda self, device_type, *args, **kwargs: start(self, "cpu", *args, **kwargs)
    torch.is_autocast_enabled = lambda device_type=None: is_enabled("cpu")
    torch.get_autocast_dtype = lambda device_type: dtype("cpu")


# These look at the real devices and functions as they load.
for library in ("lightning", "timm", "torch._dynamo", "torch.export", "torch._decomp.decompositions_for_jvp"):
    importlib.import_module(library)
tensors.install()
_use_the_cpus_autocast()
_replace_cuda()
OnDevice().__enter__()
