"""Random state derived from a position in the run, so that a resumed run draws the same numbers."""

import hashlib
import random

import numpy as np
import torch


def derive_seed(*position: int | str) -> int:
    digest = hashlib.sha256(repr(position).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def generator(*position: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(*position))


def reseed(*position: int | str) -> None:
    """Seed the global generators. ``torch.manual_seed`` would also record a stack trace at each call."""
    seed = derive_seed(*position)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
