"""What a method keeps between tasks. Each is an ``nn.Module``, so checkpoints and device moves come free."""

from cllight.memory.base import Memory, TensorList, WeightList

__all__ = ["Memory", "TensorList", "WeightList"]
