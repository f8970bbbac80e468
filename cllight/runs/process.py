"""Process-wide settings that the command line makes for good, and that a library call makes only while it runs."""

import ctypes
import logging
import platform
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch

from cllight.host import shared, warnings_and_levels_kept
from cllight.precision import without_tf32
from cllight.runs.devices import asking_cuda_itself
from cllight.stopping import stoppable

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

NOISE = (
    "LightningCLI's args parameter",
    r".*isinstance\(treespec, LeafSpec\)",
    "GPU available but not used",
    r"Found \d+ module\(s\) in eval mode",  # a teacher is meant to be
    "Image size .* could be decompression bomb",  # cllight has a limit of its own
    "`torch.jit.(script|interface)` is deprecated",
    r"(?s).*(v5\.0\.0|JsonargparseDeprecationWarning)",
    "This instance was constructed with capturable=True",
    "There is a performance drop because we have not yet implemented the batching rule",
)


@cache
def tune() -> None:
    for kind in (np.float32, np.float64):
        np.finfo(kind)  # older NumPy measures these once, and warns if subnormal numbers are gone by then
    # Adam's moments for inputs that are always zero decay into subnormal numbers, which are slow.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # By default each step's activations go back to the system, and the next step faults them in again.
        allocator = ctypes.CDLL(None)
        allocator.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        allocator.mallopt(M_TRIM_THRESHOLD, 512 << 20)


@shared
def own_settings() -> Iterator[None]:
    """What cllight's work needs of the process. The host's settings come back afterwards."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    with warnings_and_levels_kept(), asking_cuda_itself(), without_tf32():
        for logger in loggers:
            logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))
        for message in NOISE:
            warnings.filterwarnings("ignore", message)
        yield


@contextmanager
def library_call(advice: str = "run the same command again") -> Iterator[None]:
    """Decorates each function of the Python API. ``advice`` says how to go on if it is stopped."""
    with stoppable(advice), own_settings(), _random_state_kept():
        yield


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """Lightning's ``isolate_rng`` restores nothing after an error."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_available() else 0)):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
