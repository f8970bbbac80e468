"""The one way in which something trainable enters a frozen timm model."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from cllight.errors import require_positive


class Changes(NamedTuple):
    """What an adapter does to one pass through a ViT. The keys are blocks, counted from 0. N may be 1."""

    tokens: Tensor | None = None  # N×P×width, put before the patches once those have their position embeddings
    prefixes: Mapping[int, tuple[Tensor, Tensor]] = {}  # more keys and values to attend to, each N×P×width
    beside_mlp: Mapping[int, Callable[[Tensor], Tensor]] = {}  # reads the stream after attention, and adds to it
    pools_tokens: bool = False  # whether the output is the mean of ``tokens``' outputs


class Adapter(nn.Module):
    """The base of adapters and prompts. A checkpoint holds this, and none of the model's unchanged weights.

    Args:
        blocks: How many of the model's last blocks it enters; null is all.
    """

    needs_query: ClassVar[bool] = False  # whether ``changes`` reads the frozen model's own output
    needs_vit: ClassVar[bool] = False

    def __init__(self, blocks: int | None = None) -> None:
        super().__init__()
        require_positive(blocks=blocks)
        self.blocks = blocks

    def attach(self, model: Any, blocks: list[str]) -> None:
        """Make the parameters. ``blocks`` are the module names of those that it enters."""
        raise NotImplementedError

    def changes(self, query: Tensor | None) -> Changes:
        """An adapter that hooks itself onto layers, as ``LoRA`` does, has none."""
        return Changes()

    def merged_into(self) -> list[Tensor]:
        """The model's weights that it changes, and writes again on loading. Other changed ones are saved whole."""
        return []

    @property
    def is_bundled(self) -> bool:
        """Code from elsewhere may mix tokens in a branch, or hook itself on in a way that cannot be copied."""
        return type(self).__module__.startswith("cllight.")


def block_numbers(blocks: list[str]) -> list[int]:
    """From a ViT's names, such as ``blocks.11``."""
    return [int(name.rpartition(".")[2]) for name in blocks]
