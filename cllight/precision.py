"""Keep float32 arithmetic in float32 on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default cuDNN rounds a convolution's operands to ten bits, which moves features and kernels by about 1e-3.

    The setting belongs to the whole process, so the host program's is put back afterwards.
    """
    cudnn: Any = torch.backends.cudnn
    operations = (cudnn.conv, cudnn.rnn)
    before = [operation.fp32_precision for operation in operations]
    # torch has an older and a newer switch, and refuses to read the older while the two disagree.
    cudnn.allow_tf32 = False
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = before == ["tf32", "tf32"]
        for operation, precision in zip(operations, before, strict=True):
            operation.fp32_precision = precision
