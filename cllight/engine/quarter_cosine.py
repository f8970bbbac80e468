"""The schedule that CODA-Prompt and InfLoRA were published with."""

import math

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from cllight.errors import require

LAST_ANGLE = 0.495 * math.pi


class QuarterCosine(LambdaLR):
    """A fall along a quarter of a cosine, where ``cosine`` takes half of one and so falls sooner.

    Args:
        epochs: The last of this many has 1.6% of the rate, as does any after it.
    """

    def __init__(self, optimizer: Optimizer, epochs: int = 20) -> None:
        require(epochs > 1, f"the schedule needs 2 epochs or more to fall over, not {epochs}")
        super().__init__(optimizer, lambda epoch: math.cos(LAST_ANGLE * min(epoch / (epochs - 1), 1)))
