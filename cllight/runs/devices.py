"""Which devices a run can really use."""

import os
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch.accelerators import CPUAccelerator, CUDAAccelerator
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, TorchElasticEnvironment

from cllight.errors import require
from cllight.host import shared

NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"


@shared
def asking_cuda_itself() -> Iterator[None]:
    """Lightning has ``torch.cuda.is_available`` ask NVML, which also counts a GPU whose driver is too old for torch.

    It then reads that GPU's random state, even for a run on the CPU, and fails.
    """
    before = os.environ.pop(NVML_CHECK, None)
    try:
        yield
    finally:
        if before is not None:
            os.environ[NVML_CHECK] = before


def _count_gpus() -> int:
    with asking_cuda_itself():
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_accelerator(asked: Any) -> Any:
    """``auto`` is the GPU only if it works."""
    if isinstance(asked, CPUAccelerator | CUDAAccelerator) or asked == "cpu":
        return asked
    require(
        asked in ("auto", "gpu", "cuda"),
        f"--trainer.accelerator {asked if isinstance(asked, str) else type(asked).__name__} is not supported: "
        "use cpu or cuda" + ", since Apple's GPUs lack the float64 that cllight needs" * ("mps" in str(asked).lower()),
    )
    if _count_gpus():
        return "cuda"
    too_old = f"torch {torch.__version__} cannot use this machine's GPU, whose driver may be too old for it"
    cause = too_old if torch.cuda.device_count() else "torch finds no CUDA device"
    require(asked == "auto", f"{cause}: use --trainer.accelerator cpu")
    return "cpu"


def is_one_device(settings: Any, accelerator: Any) -> bool:
    devices = settings["devices"]
    if devices in ("auto", -1, "-1"):
        several = (accelerator == "cuda" or isinstance(accelerator, CUDAAccelerator)) and _count_gpus() > 1
    elif isinstance(devices, list) or "," in str(devices):
        several = len(devices if isinstance(devices, list) else devices.strip(",").split(",")) > 1
    else:
        several = str(devices) != "1"
    return not several and settings["num_nodes"] == 1


def lone_environment(plugins: list[Any]) -> list[ClusterEnvironment]:
    """For one device. Lightning would take a SLURM, LSF or MPI job's task count for the number of ranks."""
    if TorchElasticEnvironment.detect() or any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        return []
    environment = LightningEnvironment()
    environment.set_global_rank(0)  # or only the job's first task would log
    return [environment]
