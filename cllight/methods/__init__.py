"""One LightningModule for each method. ``Method`` owns the only training step."""

from cllight.methods.adam_nscl import AdamNSCL
from cllight.methods.agem import AGEM
from cllight.methods.anchored import EWC, SI
from cllight.methods.base import Method
from cllight.methods.cgp import CGP
from cllight.methods.closed_form import ClassMeans, RanPAC, Ridge
from cllight.methods.coreset import CoresetReplay
from cllight.methods.finetune import Finetune, Joint
from cllight.methods.fs_dgpm import FSDGPM
from cllight.methods.lwf import LwF
from cllight.methods.ogd import OGD
from cllight.methods.owm import OWM
from cllight.methods.probed import LwFProbes
from cllight.methods.projection import Projection
from cllight.methods.replay import ER, DERPlusPlus
from cllight.methods.spectral import Spectral

__all__ = [
    "AGEM", "CGP", "ER", "EWC", "FSDGPM", "OGD", "OWM", "SI", "AdamNSCL", "ClassMeans", "CoresetReplay", "DERPlusPlus",
    "Finetune", "Joint", "LwF", "LwFProbes", "Method", "Projection", "RanPAC", "Ridge", "Spectral",
]  # fmt: skip
