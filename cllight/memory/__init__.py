"""What a method keeps between tasks. Each is an ``nn.Module``, so checkpoints and device moves come free."""

from cllight.memory.base import Memory, TensorList, WeightList, reindex_classes
from cllight.memory.classes import ClassMap

__all__ = ["ClassMap", "Memory", "TensorList", "WeightList", "reindex_classes"]
