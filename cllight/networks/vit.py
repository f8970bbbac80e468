"""A plain timm ViT, run a block at a time, so that prompts can enter it and unused tokens can be left out."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cllight.errors import require
from cllight.internals import embed_patches, forward_hooks
from cllight.networks.adapters.base import Changes
from cllight.networks.readout import collect


def is_plain_vit(model: Any) -> bool:
    """DeiT, DINOv2, CLIP and SigLIP are; BEiT, EVA and Swin are not."""
    from timm.models.vision_transformer import Attention, Block, VisionTransformer

    same_pass = all(
        getattr(type(model), name, None) is getattr(VisionTransformer, name) for name in ("forward", "forward_features")
    )
    return same_pass and all(type(block) is Block and type(block.attn) is Attention for block in model.blocks)


class ViTSplit:
    """The model in two parts, of which the upper begins with block ``first``."""

    def __init__(self, model: Any, first: int) -> None:
        self.first = first
        self.own_hooks = _hooks_in(model.blocks[-1])

    def upper_modules(self, model: Any) -> list[nn.Module]:
        return [*model.blocks[self.first :], model.norm]

    def lower(self, model: Any, x: Tensor) -> Tensor:
        return model.blocks[: self.first](embed_patches(model, x))

    def upper(self, model: Any, x: Tensor, changes: Changes, needs_every_token: bool) -> Tensor:
        patches_start, tokens = model.num_prefix_tokens, changes.tokens
        if tokens is not None:
            x = torch.cat(
                [x[:, :patches_start], tokens.to(x.dtype).expand(x.shape[0], -1, -1), x[:, patches_start:]], dim=1
            )
        inserted = slice(patches_start, patches_start + (0 if tokens is None else tokens.shape[1]))
        last = len(model.blocks) - 1
        outside = {*changes.prefixes, *changes.beside_mlp} - {*range(self.first, last + 1)}
        require(not outside, f"the adapter enters blocks {self.first} to {last}, and cannot change {sorted(outside)}")
        for number in range(self.first, last + 1):
            block = model.blocks[number]
            prefix, beside_mlp = changes.prefixes.get(number), changes.beside_mlp.get(number)
            kept = None
            if number == last and not needs_every_token and not self._is_watched(model, block):
                kept = inserted.stop if changes.pools_tokens else _tokens_pooled(model)
            if kept or prefix is not None or beside_mlp is not None:
                x = _run_block(block, x, prefix, beside_mlp, kept)
                collect(block, None, x)
            else:
                x = block(x)
        x = model.norm(x)
        return model.fc_norm(x[:, inserted].mean(1)) if changes.pools_tokens else model.forward_head(x)

    def _is_watched(self, model: Any, block: Any) -> bool:
        """Whether someone's hook expects the block's whole output."""
        return any(map(forward_hooks, (block, block.attn, block.mlp, model.norm))) or _hooks_in(block) > self.own_hooks


def _tokens_pooled(model: Any) -> int | None:
    """How many of the first tokens the model's output reads. None is all."""
    return model.num_prefix_tokens if model.global_pool == "token" and model.attn_pool is None else None


def _hooks_in(block: nn.Module) -> int:
    return sum(map(forward_hooks, block.modules()))


def _run_block(
    block: Any, x: Tensor, prefix: tuple[Tensor, Tensor] | None, beside_mlp: Any, kept: int | None
) -> Tensor:
    """The outputs of the first ``kept`` tokens. The others still serve as keys and values."""
    x = x[:, :kept] + block.ls1(_attend(block.attn, block.norm1(x), prefix, kept))
    output = x + block.ls2(block.mlp(block.norm2(x)))
    return output if beside_mlp is None else output + beside_mlp(x)


def _attend(attention: Any, x: Tensor, prefix: tuple[Tensor, Tensor] | None, kept: int | None) -> Tensor:
    def by_head(tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)

    queries, keys, values = attention.qkv(x).chunk(3, dim=-1)
    queries, keys, values = (
        attention.q_norm(by_head(queries[:, :kept])),
        attention.k_norm(by_head(keys)),
        by_head(values),
    )
    if prefix is not None:
        more_keys, more_values = (by_head(part.expand(x.shape[0], -1, -1)) for part in prefix)
        keys = torch.cat([more_keys.to(keys.dtype), keys], dim=2)
        values = torch.cat([more_values.to(values.dtype), values], dim=2)
    mixed = attention.norm(F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))
    if (gate := getattr(attention, "gate", None)) is not None:
        mixed = mixed * gate(x[:, :kept]).sigmoid()
    return attention.proj(mixed)
