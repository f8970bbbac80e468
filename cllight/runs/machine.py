"""What a run ran on."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

import lightning
import torch

import cllight
from cllight.distributed import world_size


def versions() -> dict[str, str]:
    packages = {package.__name__: str(package.__version__) for package in (cllight, torch, lightning)}
    return packages | {"python": platform.python_version()}


def describe_device(device: torch.device) -> dict[str, str | int]:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    return {"type": device.type, "name": name, "ranks": world_size(), "threads": torch.get_num_threads()}


def reset_peak_memory(device: torch.device) -> None:
    """Forget earlier runs in this process. Only Linux can."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def peak_memory(device: torch.device) -> dict[str, int]:
    on_gpu = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else 0
    return {"peak_memory_bytes": _peak_resident_bytes(), "peak_gpu_memory_bytes": on_gpu}


def _peak_resident_bytes() -> int:
    if sys.platform == "linux":
        # getrusage would also count the process that started this one.
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
