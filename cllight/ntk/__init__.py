"""The neural tangent kernel of any ``nn.Module``: its modes, and the forgetting it predicts."""

from cllight.ntk.diagnostics import agreement, coupling, eigenmodes, energy_by_mode, principal_angles, split_drift
from cllight.ntk.linearised import Linearised
from cllight.ntk.predictor import NewTask, Training, predict_drift, predict_sequence

__all__ = [
    "Linearised", "NewTask", "Training", "agreement", "coupling", "eigenmodes", "energy_by_mode", "predict_drift",
    "predict_sequence", "principal_angles", "split_drift",
]  # fmt: skip
