"""Process-wide settings that the command line makes, and that a library must not make on import."""

import ctypes
import logging
import platform
import warnings
from functools import cache

import torch

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

NOISE = (
    "LightningCLI's args parameter",
    r".*isinstance\(treespec, LeafSpec\)",
    "GPU available but not used",
    "`torch.jit.script` is deprecated",
    r"(?s).*(v5\.0\.0|JsonargparseDeprecationWarning)",
    "This instance was constructed with capturable=True",
    "There is a performance drop because we have not yet implemented the batching rule",
)


@cache
def tune() -> None:
    # Adam's moments for inputs that are always zero decay into subnormal numbers, which are slow.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # By default each step's activations go back to the system, and the next step faults them in again.
        allocator = ctypes.CDLL(None)
        allocator.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        allocator.mallopt(M_TRIM_THRESHOLD, 512 << 20)


def quieten() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in NOISE:
        warnings.filterwarnings("ignore", message)
