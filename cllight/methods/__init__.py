"""One LightningModule for each method, and what a method of your own is made from."""

from cllight.engine.phases import Solve, Train
from cllight.methods.adapters.base import AdapterMethod
from cllight.methods.adapters.prompting import L2P, CODAPrompt, DualPrompt
from cllight.methods.base import Method
from cllight.methods.closed_form.fecam import FeCAM
from cllight.methods.closed_form.heads import ClassMeans, RanPAC, Ridge
from cllight.methods.closed_form.whitened_means import WhitenedMeans
from cllight.methods.finetune import Finetune, Joint
from cllight.methods.projection.adam_nscl import AdamNSCL
from cllight.methods.projection.cgp import CGP
from cllight.methods.projection.composed import Projection
from cllight.methods.projection.dfsgp import DFSGP
from cllight.methods.projection.fs_dgpm import FSDGPM
from cllight.methods.projection.ogd import OGD
from cllight.methods.projection.owm import OWM
from cllight.methods.projection.parts import LayerProjection
from cllight.methods.regularisation.anchored import EWC, SI
from cllight.methods.regularisation.lwf import LwF
from cllight.methods.regularisation.probed import LwFProbes
from cllight.methods.regularisation.spectral import Spectral
from cllight.methods.replay.agem import AGEM
from cllight.methods.replay.coreset import CoresetReplay
from cllight.methods.replay.corrected import BiC, WeightAligning
from cllight.methods.replay.er_ace import ERACE
from cllight.methods.replay.gdumb import GDumb
from cllight.methods.replay.icarl import ICaRL
from cllight.methods.replay.parts import Replay
from cllight.methods.replay.rehearsal import ER, DERPlusPlus

__all__ = [
    "AGEM", "CGP", "DFSGP", "ER", "ERACE", "EWC", "FSDGPM", "L2P", "OGD", "OWM", "SI", "AdamNSCL", "AdapterMethod",
    "BiC", "CODAPrompt", "ClassMeans", "CoresetReplay", "DERPlusPlus", "DualPrompt", "FeCAM", "Finetune", "GDumb",
    "ICaRL", "Joint", "LayerProjection", "LwF", "LwFProbes", "Method", "Projection", "RanPAC", "Replay", "Ridge",
    "Solve", "Spectral", "Train", "WeightAligning", "WhitenedMeans",
]  # fmt: skip
