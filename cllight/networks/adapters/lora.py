"""Low-rank updates of linear and convolutional layers: y = Wx + scale · up(down(x))."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from cllight.errors import require, require_positive
from cllight.internals import TakesSavedShapes
from cllight.networks.adapters.base import Adapter

Layer = nn.Linear | nn.Conv2d
EVERY_OUTPUT = slice(None)
THIRDS = "qkv"  # of a fused projection's outputs


class LowRank(TakesSavedShapes):
    """A branch for some ``outputs`` of a layer. Its two factors are ordinary layers, so any method can protect them."""

    layer: Layer
    # The factors of all that has been merged: groups × rank × inputs, and groups × outputs × rank.
    merged_down: Tensor
    merged_up: Tensor

    def __init__(self, name: str, layer: Layer, outputs: slice, rank: int, scale: float = 1.0) -> None:
        super().__init__()
        self.name, self.outputs, self.scale = name, outputs, scale
        vars(self)["layer"] = layer  # no submodule: its weight is the model's
        self.groups: int = getattr(layer, "groups", 1)
        rows, columns = layer.weight[outputs].flatten(1).shape
        rank = min(rank, rows // self.groups, columns)
        self.down = _narrowed(layer, rank * self.groups)
        self.up: Layer = (
            nn.Linear(rank, rows, bias=False)
            if isinstance(layer, nn.Linear)
            else nn.Conv2d(rank * self.groups, rows, 1, groups=self.groups, bias=False)
        )
        self.register_buffer("merged_down", torch.zeros(self.groups, 0, columns))
        self.register_buffer("merged_up", torch.zeros(self.groups, rows // self.groups, 0))
        self.pretrained_rows: Tensor | None = None  # set aside at the first merge
        self.register_load_state_dict_post_hook(_write_merged_after_loading)
        self.reset()

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.down(x)
        return self.up(narrow if self.scale == 1 else self.scale * narrow)

    def reset(self) -> None:
        self.down.reset_parameters()
        nn.init.zeros_(self.up.weight)

    @torch.no_grad()
    def merge(self) -> None:
        """Move the update into the layer's weight, and start afresh. The function stays as it is."""
        require(not _standardises(self.layer), f"{self.name} standardises its weight, so LoRA cannot be merged into it")
        require(not self.layer.weight.requires_grad, f"{self.name} is itself trained, so LoRA cannot be merged into it")
        down, up = (factor.weight.flatten(1).unflatten(0, (self.groups, -1)) for factor in (self.down, self.up))
        self.merged_down = torch.cat([self.merged_down, down], dim=1)
        self.merged_up = torch.cat([self.merged_up, self.scale * up], dim=2)
        self.write_merged()
        self.reset()

    @torch.no_grad()
    def write_merged(self) -> None:
        """Always from the pretrained weight, so that a resumed run has the same bits."""
        rows = self.layer.weight[self.outputs]
        if self.pretrained_rows is None:
            if not self.merged_down.numel():
                return
            self.pretrained_rows = rows.clone()
        update = self.merged_up.to(rows) @ self.merged_down.to(rows)
        rows.copy_(self.pretrained_rows.to(rows) + update.reshape(rows.shape))


def _write_merged_after_loading(branch: LowRank, _: Any) -> None:
    branch.write_merged()


def _narrowed(layer: Layer, outputs: int) -> Layer:
    """A convolution is copied, since timm's may work out their own padding."""
    if isinstance(layer, nn.Linear):
        return nn.Linear(layer.in_features, outputs, bias=False)
    if _standardises(layer):
        geometry = {name: getattr(layer, name) for name in ("kernel_size", "stride", "padding", "dilation", "groups")}
        return nn.Conv2d(layer.in_channels, outputs, bias=False, **geometry)
    narrow = copy.deepcopy(layer)
    narrow.out_channels, narrow.bias = outputs, None
    narrow.weight = nn.Parameter(torch.empty(outputs, *layer.weight.shape[1:]))
    return narrow


def _standardises(layer: Layer) -> bool:
    from timm.layers import ScaledStdConv2d, ScaledStdConv2dSame, StdConv2d, StdConv2dSame

    return isinstance(layer, StdConv2d | StdConv2dSame | ScaledStdConv2d | ScaledStdConv2dSame)


class _AddBranch:
    """A layer's forward hook."""

    def __init__(self, branch: nn.Module, outputs: slice) -> None:
        self.branch, self.outputs = branch, outputs

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        update = self.branch(inputs[0])
        if self.outputs == EVERY_OUTPUT:
            return output + update
        start, stop = self.outputs.start, self.outputs.stop
        return torch.cat([output[..., :start], output[..., start:stop] + update, output[..., stop:]], dim=-1)


class LoRA(Adapter):
    """A low-rank update of layers in the last blocks of any timm model.

    Args:
        rank: Of each update.
        blocks: How many of the last blocks get them; null is all.
        layers: The ends of their names, such as ``attn.proj``; by default every linear and convolutional layer.
            ``attn.qkv:q`` or ``attn.qkv:kv`` takes only that part of a fused projection.
        scale: A fixed factor on each update.
    """

    def __init__(
        self, rank: int = 16, blocks: int | None = 4, layers: list[str] | None = None, scale: float = 1.0
    ) -> None:
        super().__init__(blocks)
        require_positive(rank=rank, scale=scale)
        require(layers is None or layers, "LoRA needs a layer or more; null takes them all")
        self.rank, self.layers, self.scale = rank, layers, scale

    def make_branch(self, name: str, layer: Any, outputs: slice) -> nn.Module:
        """What it returns for the layer's input is added to those outputs."""
        return LowRank(name, layer, outputs, self.rank, self.scale)

    def attach(self, model: Any, blocks: list[str]) -> None:
        inside = tuple(f"{block}." for block in blocks)
        layers = {
            name: layer
            for name, layer in model.named_modules()
            if isinstance(layer, Layer) and f"{name}.".startswith(inside)
        }
        chosen = self._chosen(layers)
        self.branches = nn.ModuleList(self.make_branch(name, layers[name], outputs) for name, outputs in chosen)
        for (name, outputs), branch in zip(chosen, self.branches, strict=True):
            layers[name].register_forward_hook(_AddBranch(branch, outputs))
        for module in model.modules():
            if hasattr(module, "qkv_bias_separate"):  # or BEiT, EVA and Swin V2 use the weight but not its layer
                module.qkv_bias_separate = True

    def merge(self) -> None:
        branch: Any
        for branch in self.branches:
            problem = f"{type(branch).__name__} cannot be merged: give it a merge() that adds it to its layer's weight"
            require(hasattr(branch, "merge"), problem)
            branch.merge()

    def merged_into(self) -> list[Tensor]:
        merged = (branch for branch in self.branches if isinstance(branch, LowRank) and branch.merged_down.numel())
        return [branch.layer.weight for branch in merged]

    def _chosen(self, layers: dict[str, Layer]) -> list[tuple[str, slice]]:
        """Names and outputs, in the model's order."""
        if self.layers is None:
            return [(name, EVERY_OUTPUT) for name in layers]
        chosen = []
        for entry in self.layers:
            ending, _, part = entry.partition(":")
            found = [name for name in layers if f".{name}".endswith(f".{ending}")]
            endings = dict.fromkeys(name.rpartition(".")[2] for name in layers)
            require(found, f"LoRA finds no layer named {ending} in its blocks; their names end in {', '.join(endings)}")
            chosen += [(name, _outputs(entry, part, layers[name])) for name in found]
        taken = [(name, row) for name, outputs in chosen for row in range(len(layers[name].weight))[outputs]]
        require(len(taken) == len(set(taken)), f"LoRA's layers {self.layers} name the same outputs twice")
        return sorted(chosen, key=lambda pair: list(layers).index(pair[0]))


def _outputs(entry: str, part: str, layer: Layer) -> slice:
    if not part:
        return EVERY_OUTPUT
    is_fused = isinstance(layer, nn.Linear) and entry.partition(":")[0].endswith(THIRDS)
    require(is_fused and part in THIRDS, f"LoRA cannot take {entry}: only qkv has parts, which are q, k, v, qk and kv")
    third, first = len(layer.weight) // 3, THIRDS.index(part)
    return slice(first * third, (first + len(part)) * third)
