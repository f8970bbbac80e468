"""Methods that adapt a pretrained backbone, task after task."""

from cllight.methods.adapters.best import BestAdapter
from cllight.methods.adapters.inflora import InfLoRA
from cllight.methods.adapters.ranpac import AdaptedRanPAC
from cllight.methods.adapters.sd_lora import SDLoRA
from cllight.methods.adapters.slca import SLCA

__all__ = ["SLCA", "AdaptedRanPAC", "BestAdapter", "InfLoRA", "SDLoRA"]
