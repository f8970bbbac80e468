"""AugMix (Hendrycks et al., 2020) at severity 1, with independent draws for every image of a batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

CHAINS, DEPTH = 3, 3
AUTOCONTRAST, EQUALISE, POSTERISE, SOLARISE, COLOUR, CONTRAST, BRIGHTNESS, SHARPNESS = range(8)
ROTATE, SHEAR_X, SHEAR_Y, SHIFT_X, SHIFT_Y = range(8, 13)
OPERATIONS = 13


def augmix(images: Tensor) -> Tensor:
    """(1 − b)x + b Σ wᵢ chainᵢ(x), with b uniform, w ~ Dirichlet(1, 1, 1) and one to three operations a chain."""
    count, device = len(images), images.device
    x = images.to(torch.get_default_dtype())
    chains = x.repeat(CHAINS, 1, 1, 1)
    depth = torch.randint(1, DEPTH + 1, (len(chains),), device=device)
    for position in range(DEPTH):
        operation = torch.randint(OPERATIONS, depth.shape, device=device).masked_fill(depth <= position, -1)
        # Severity 1 is the lowest tenth of each operation's range.
        chains = apply_operations(chains, operation, torch.empty(len(chains), device=device).uniform_(0.01, 0.1))
    weights = torch.empty(CHAINS, count, 1, 1, 1, device=device).exponential_()
    mixed = (weights / weights.sum(0) * chains.unflatten(0, (CHAINS, count))).sum(0)
    blend = torch.rand(count, 1, 1, 1, device=device)
    return x.lerp(mixed, blend).round().to(torch.uint8).contiguous(memory_format=torch.channels_last)


def apply_operations(x: Tensor, operation: Tensor, level: Tensor) -> Tensor:
    """Each image's own operation. A GPU computes them all, in fixed shapes that a CUDA graph can replay."""
    for family, first, last in (
        (_remap, AUTOCONTRAST, SOLARISE),
        (_enhance, COLOUR, SHARPNESS),
        (_warp, ROTATE, SHIFT_Y),
    ):
        if not x.is_cpu:
            x = family(x, operation, level)
        elif len(own := ((operation >= first) & (operation <= last)).nonzero()[:, 0]):
            x = x.index_copy(0, own, family(x[own], operation[own], level[own]))
    return x.clamp(0, 255).round()


def _remap(x: Tensor, operation: Tensor, level: Tensor) -> Tensor:
    """The operations that are a look-up table for each channel."""
    pixels = x.flatten(2).long()
    values = torch.arange(256.0, device=x.device)
    operation, level = operation[:, None, None], level[:, None, None]
    low, high = x.flatten(2).aminmax(dim=2, keepdim=True)
    counts = x.new_zeros(*pixels.shape[:2], 256).scatter_add_(2, pixels, torch.ones_like(x).flatten(2))
    below, darkest = counts.cumsum(2), counts.gather(2, low.long())
    tables = {
        AUTOCONTRAST: torch.where(high > low, (values - low) * 255 / (high - low), values),
        EQUALISE: torch.where(high > low, (below - darkest) * 255 / (pixels.shape[2] - darkest), values),
        POSTERISE: values - values % 16,
        SOLARISE: torch.where(values >= 256 - (256 * level).floor(), 255 - values, values),
    }
    table = values
    for code, candidate in tables.items():
        table = torch.where(operation == code, candidate, table)
    return table.gather(2, pixels).view(x.shape)


def _enhance(x: Tensor, operation: Tensor, level: Tensor) -> Tensor:
    """The operations that blend towards a duller image: grey, flat, black or blurred."""
    operation, factor = operation.view(-1, 1, 1, 1), 0.1 + 1.8 * level.view(-1, 1, 1, 1)
    grey = x if x.shape[1] != 3 else 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]
    blurred = (9 * F.avg_pool2d(F.pad(x, (1, 1, 1, 1), mode="replicate"), 3, stride=1) + 4 * x) / 13
    dull = x.masked_fill(operation == BRIGHTNESS, 0)
    for code, candidate in {COLOUR: grey, CONTRAST: grey.mean((1, 2, 3), keepdim=True), SHARPNESS: blurred}.items():
        dull = torch.where(operation == code, candidate, dull)
    return dull + factor * (x - dull)


def _warp(x: Tensor, operation: Tensor, level: Tensor) -> Tensor:
    signed = torch.where(torch.rand_like(level) < 0.5, level, -level)
    angle, shear_x, shear_y, shift_x, shift_y = (
        signed * extent * (operation == code)
        for code, extent in {ROTATE: torch.pi / 6, SHEAR_X: 0.3, SHEAR_Y: 0.3, SHIFT_X: 2 / 3, SHIFT_Y: 2 / 3}.items()
    )
    matrix = torch.stack([angle.cos(), shear_x - angle.sin(), shift_x, shear_y + angle.sin(), angle.cos(), shift_y], 1)
    rows, columns = ((2 * torch.arange(size, device=x.device) + 1) / size - 1 for size in x.shape[2:])
    points = torch.stack([*torch.meshgrid(columns, rows, indexing="xy"), torch.ones_like(x[0, 0])], dim=-1)
    grid = (points.view(-1, 3) @ matrix.view(-1, 2, 3).mT).view(len(x), *x.shape[2:], 2)
    return F.grid_sample(x, grid, align_corners=False)
