"""Protected subspaces. Any of these can be a method's hard space or its soft space."""

from cllight.spaces.feature_spaces import GPM, SGP, LossSensitive, Space
from cllight.spaces.gpcns import GPCNS
from cllight.spaces.trust_region import TrustRegion

__all__ = ["GPCNS", "GPM", "SGP", "LossSensitive", "Space", "TrustRegion"]
