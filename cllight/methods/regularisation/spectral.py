"""Spectral regularisation (Eq. 10 of the NTK paper)."""

from typing import Any, Literal

from lightning.pytorch import Callback
from torch import Tensor

from cllight.callbacks.probes import NTKEigenmodes
from cllight.errors import require, require_non_negative
from cllight.memory.modes import Modes
from cllight.methods.regularisation.probed import Probed
from cllight.pictures import Curves, Points

LARGEST_NETWORK_KERNEL = 8192  # probes × outputs; the kernel is that size squared


class Spectral(Probed):
    """Penalise the probes' drift only along the top k eigenmodes of their kernel: (μ/k) Σⱼ (uⱼᵀ[f − f_ref])² a task.

    Args:
        mu: μ.
        k: Modes for each task. ``auto`` takes outputs × k_G, where k_G eigenvalues of the probes' feature Gram matrix
            hold ``energy`` of its trace.
        energy: The share behind ``k: auto``.
        kernel: The kernel of the head alone, or of every parameter.
    """

    static_step = True

    def __init__(
        self,
        mu: float = 0.3,
        k: int | Literal["auto"] = "auto",
        energy: float = 0.997,
        kernel: Literal["last_layer", "network"] = "last_layer",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_non_negative(mu=mu)
        require(k == "auto" or k > 0, f"k must be above 0 or auto, not {k}")
        require(0 < energy <= 1, f"energy must be above 0 and at most 1, not {energy}")
        self.mu, self.k, self.energy, self.kernel, self.modes = mu, k, energy, kernel, Modes()

    def what_to_lower(self) -> str:
        return "--model.mu, --model.clip_norm or --model.lr"

    def build(self) -> None:
        for task in filter(lambda task: len(task.train), self.stream.tasks):
            probes = min(self.probe_count, len(task.train))
            outputs = len(task.outputs if self.model.heads.separate else self.stream.classes)
            size = f"{probes} probes × {outputs} outputs = {probes * outputs}"
            require(
                self.k == "auto" or self.k <= probes * outputs, f"k is {self.k}, but the kernel has only {size} modes"
            )
            fits = self.kernel == "last_layer" or probes * outputs <= LARGEST_NETWORK_KERNEL
            require(
                fits, f"the network kernel is limited to {LARGEST_NETWORK_KERNEL} modes, not {size}; use fewer probes"
            )

    def configure_callbacks(self) -> list[Callback]:
        return [
            *super().configure_callbacks(),
            NTKEigenmodes(self.probes, self.modes, self.kernel, self.k, self.energy),
        ]

    def prepare_task(self) -> None:
        super().prepare_task()
        self.drift_energy = self.modes.energy()

    def probe_loss(self, logits: Tensor) -> dict[str, Tensor]:
        return {"spectral": self.mu * self.drift_energy(logits - self.probes.logits)}

    def curves(self) -> dict[str, Curves | Points]:
        lines = {
            f"task {index + 1}": values[values > 1e-9 * values[0]].tolist()
            for index, values in enumerate(self.modes.spectra)
        }
        return {"eigenvalues": Curves("Eigenvalues of each task's kernel", "mode", lines, logarithmic=True)}
