"""Features from several depths of a timm model, collected while it makes its ordinary pass."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn

READOUT_VERSION = 1  # raise it when the same model comes to give other features, so that none is reused
WIDEST = 4608  # six groups of a ViT-B; a head's memory grows with the square of this
STAGES = 2  # read before the last one, for which the model's own output stands

Readout = Literal["last", "blocks", "centres"]
Pooling = Literal["class_token", "mean", "centre"]

# One model may serve several threads, so what a pass collects cannot be kept on the model.
_outputs: ContextVar[dict[nn.Module, Any] | None] = ContextVar("outputs", default=None)


class Tap(NamedTuple):
    module: str
    width: int
    pooling: Pooling


class BlockReadout:
    """Reads the modules that timm lists in a model's ``feature_info``. Those that do not fit it are passed over."""

    def __init__(self, model: Any, centres: bool = False) -> None:
        modules = dict(model.named_modules())
        listed = getattr(model, "feature_info", None) or []
        stages = [stage for stage in getattr(listed, "info", listed) if stage.get("module") in modules]
        self.is_plain_stack = len(stages) > 1 and len({(s["num_chs"], s["reduction"]) for s in stages}) == 1
        if self.is_plain_stack:
            self.taps = _centre_taps(stages) if centres else _block_taps(model, stages)
        else:
            self.taps = _stage_taps(stages, "centre" if centres else "mean")
        for name in {tap.module for tap in self.taps}:
            modules[name].register_forward_hook(collect)

    def groups(self, model: Any, x: Tensor) -> list[Tensor]:
        with collecting() as outputs:
            own = model(x).flatten(1)
        return self.joined(own, self.pooled(model, outputs))

    def pooled(self, model: Any, outputs: dict[nn.Module, Any]) -> dict[int, Tensor]:
        """The features of the taps that a pass went through, by their places in ``taps``."""
        found = (self._pooled(model, tap, outputs.get(model.get_submodule(tap.module))) for tap in self.taps)
        return {place: features for place, features in enumerate(found) if features is not None}

    def joined(self, own: Tensor, pooled: dict[int, Tensor]) -> list[Tensor]:
        """The model's own output, and then as many others as fit in ``WIDEST``."""
        groups = [own]
        for place in sorted(pooled):
            if sum(group.shape[1] for group in groups) + self.taps[place].width <= WIDEST:
                groups.append(pooled[place])
        return groups

    def _pooled(self, model: Any, tap: Tap, output: Any) -> Tensor | None:
        if not isinstance(output, Tensor) or output.ndim not in (3, 4):
            return None
        channels_last = output.ndim == 3 or getattr(model, "output_fmt", None) == "NHWC"
        if not channels_last and output.shape[1] == tap.width:
            return (_middle(output, 2, 3) if tap.pooling == "centre" else output).mean((2, 3))
        if output.shape[-1] != tap.width:
            return None
        tokens = output.flatten(1, -2)
        if self.is_plain_stack:
            tokens = tokens[:, :1] if tap.pooling == "class_token" else tokens[:, _prefix_tokens(model) :]
        side = math.isqrt(tokens.shape[1])
        if tap.pooling == "centre" and side * side == tokens.shape[1]:  # or their layout is unknown, and all count
            tokens = _middle(tokens.unflatten(1, (side, side)), 1, 2).flatten(1, 2)
        return (_final_norm(model, tap.width)(tokens) if self.is_plain_stack else tokens).mean(1)


@contextmanager
def collecting() -> Iterator[dict[nn.Module, Any]]:
    outputs: dict[nn.Module, Any] = {}
    token = _outputs.set(outputs)
    try:
        yield outputs
    finally:
        _outputs.reset(token)


def collect(module: nn.Module, _: Any, output: Any) -> None:
    if (outputs := _outputs.get()) is not None:
        outputs[module] = output


def _block_taps(model: Any, blocks: list[dict[str, Any]]) -> list[Tap]:
    """The most useful first, since a wide model has no room for all."""
    half, three_quarters, last = (blocks[max(len(blocks) * quarters // 4, 1) - 1] for quarters in (2, 3, 4))
    wanted: list[tuple[dict[str, Any], Pooling]] = [
        (three_quarters, "class_token"),
        (half, "mean"),
        (last, "mean"),
        (three_quarters, "mean"),
        (half, "class_token"),
        (last, "class_token"),
    ]
    has_class_token = getattr(model, "cls_token", None) is not None and _prefix_tokens(model)
    own = (last, {"token": "class_token", "avg": "mean"}.get(str(getattr(model, "global_pool", ""))))
    taps = [
        Tap(block["module"], block["num_chs"], pooling)
        for block, pooling in wanted
        if (block, pooling) != own and (has_class_token or pooling == "mean")
    ]
    return list(dict.fromkeys(taps))


def _centre_taps(blocks: list[dict[str, Any]]) -> list[Tap]:
    """At a half, two thirds and a third of the depth, where a patch's token still describes that patch."""
    wanted = (blocks[max(len(blocks) * sixths // 6, 1) - 1] for sixths in (3, 4, 2))
    return list(dict.fromkeys(Tap(block["module"], block["num_chs"], "centre") for block in wanted))


def _middle(grid: Tensor, *dims: int) -> Tensor:
    """Without a quarter at either end of each of ``dims``."""
    for dim in dims:
        margin = grid.shape[dim] // 4
        grid = grid.narrow(dim, margin, grid.shape[dim] - 2 * margin)
    return grid


def _prefix_tokens(model: Any) -> int:
    """How many tokens precede the patches in the listed blocks. CaiT and XCiT add their class token after those."""
    joins_later = hasattr(model, "blocks_token_only") or hasattr(model, "cls_attn_blocks")
    return 0 if joins_later else getattr(model, "num_prefix_tokens", 0)


def _stage_taps(stages: list[dict[str, Any]], pooling: Pooling) -> list[Tap]:
    return [Tap(stage["module"], stage["num_chs"], pooling) for stage in reversed(stages[:-1][-STAGES:])]


def _final_norm(model: Any, width: int) -> nn.Module:
    """A model that averages its tokens normalises after that, under another name."""
    for name in ("norm", "fc_norm"):
        norm = getattr(model, name, None)
        if norm is not None and tuple(getattr(norm, "normalized_shape", ())) == (width,):
            return norm
    return nn.Identity()
