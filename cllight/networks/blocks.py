"""Which parameters of a timm model belong to its last blocks."""

import re
from collections import Counter
from statistics import median
from typing import Any

from cllight.errors import require

Group = list[str]  # names of parameters


def last_blocks(model: Any, count: int, name: str, as_in_version_1: bool = False) -> list[Group]:
    """The last ``count`` blocks and all that follows them, such as a norm, attention pooling or a head's layers.

    The first runs counted such a layer as a block, and so a whole stage where timm does.
    """
    groups, blocks = _groups_and_blocks(model, as_in_version_1)
    require(count <= len(blocks), f"{name} has only {len(blocks)} blocks to unfreeze")
    return groups[blocks[-count] :]


def block_modules(model: Any, count: int | None, name: str) -> list[str]:
    """The names of the modules that make up the last ``count`` blocks, or all of them."""
    groups, blocks = _groups_and_blocks(model, as_in_version_1=False)
    require((count or 0) <= len(blocks), f"{name} has only {len(blocks)} blocks to adapt")
    return [module for index in blocks[-(count or 0) :] for module in _modules_of(model, groups[index])]


def first_module(model: Any, group: Group) -> str:
    return _modules_of(model, group)[0]


def _modules_of(model: Any, group: Group) -> list[str]:
    """The largest modules whose parameters are all in ``group``. Parameters of the model itself have none."""
    members, found = set(group), [""]
    for name, module in model.named_modules():
        inside = {parameter for parameter, _ in module.named_parameters(name)}
        if name and inside and inside <= members and not name.startswith(f"{found[-1]}."):
            found.append(name)
    return found[1:] or found


def _groups_and_blocks(model: Any, as_in_version_1: bool) -> tuple[list[Group], list[int]]:
    """All parameters, grouped by depth, and which of those groups are blocks."""
    from timm.models import group_parameters

    by_depth = group_parameters(model, model.group_matcher(coarse=False))
    groups = [by_depth[depth] for depth in sorted(by_depth)]
    if not as_in_version_1:
        groups = [block for group in groups for block in _split_stage(group)]
    matrices = [[member for member in group if model.get_parameter(member).ndim > 1] for group in groups]
    end = len(groups) if as_in_version_1 else _end_of_blocks(matrices)
    return groups, [index for index in range(end) if matrices[index]]


def _split_stage(group: Group) -> list[Group]:
    """timm groups some models, such as MaxViT and PVT, only by stage."""
    blocks: list[Group] = [[]]
    current = None
    for name in group:
        if found := re.match(r"stages\.\d+\.blocks\.\d+\.", name):
            if current not in (None, found[0]):
                blocks.append([])
            current = found[0]
        blocks[-1].append(name)
    return blocks


def _end_of_blocks(matrices: list[Group]) -> int:
    """A block is a unit that repeats: another group has a weight of the same name but for its numbers.

    A lone layer is no block, unless the model is a plain stack of them.
    """
    patterns = [{re.sub(r"\d+[a-z]?(?![a-z])", "#", name) for name in group} for group in matrices]
    uses = Counter(pattern for group in patterns for pattern in group)
    fewest = min(2, median(len(group) for group in matrices if group))
    for index in reversed(range(len(matrices))):
        if len(matrices[index]) >= fewest and any(uses[pattern] > 1 for pattern in patterns[index]):
            return index + 1
    return len(matrices)
