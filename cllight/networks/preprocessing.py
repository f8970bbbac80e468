"""The resizing and cropping that a timm model was tested with.

Sizes are worked out in whole numbers and without branches, so that an exported model takes images of any size.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Pair = tuple[int, int]
Length = Any  # an int, or during an export a symbol for one


@dataclass(frozen=True)
class Preprocessing:
    """Scale an image to ``resized``, then take the centre ``size`` of it, padded where it is too small."""

    size: Pair
    resized: Pair
    mode: str  # timm's crop_mode: "center" covers ``resized``, "border" fits inside it, and "squash" stretches to it
    interpolation: str
    fill: tuple[int, ...] = (0,)  # the padding's colour
    pads: bool = True

    @staticmethod
    def of(config: dict[str, Any], size: int | Pair | None) -> "Preprocessing":
        """From timm's data configuration, at ``size`` if that is given."""
        height, width = (size, size) if isinstance(size, int) else size or config["input_size"][1:]
        share, mode = config["crop_pct"], config["crop_mode"]
        return Preprocessing(
            (height, width),
            (int(height / share), int(width / share)),
            mode if mode in ("squash", "border") else "center",
            "bilinear" if config["interpolation"] == "bilinear" else "bicubic",
            tuple(round(255 * mean) for mean in config["mean"]) if mode == "border" else (0,),
        )

    def as_in_version_1(self) -> "Preprocessing":
        """The first runs took a centre square, whatever the model asked for."""
        side, resized = self.size[1], self.resized[1]
        return Preprocessing((side, side), (resized, resized), "center", self.interpolation, pads=resized >= side)

    @property
    def sees_centre_square(self) -> bool:
        """Whether nothing outside an image's centre square reaches the model, and no padding does."""
        square = self.size[0] == self.size[1]
        return self.mode == "center" and square and (self.resized >= self.size or not self.pads)

    def __call__(self, images: Tensor) -> Tensor:
        """Takes and gives uint8 pixels, or floating-point ones in [0, 1]."""
        scaled = self._scaled(*images.shape[2:])
        if images.dtype == torch.uint8:
            images = F.interpolate(images, scaled, mode=self.interpolation, antialias=True)
        elif scaled != tuple(images.shape[2:]):
            images = F.interpolate(images, scaled, mode=self.interpolation, antialias=True).clamp(0, 1)
        if self.sees_centre_square:
            top, left = (round((have - want) / 2) for have, want in zip(scaled, self.size, strict=True))
            return images[:, :, top : top + self.size[0], left : left + self.size[1]]
        fill = torch.tensor(self.fill, dtype=images.dtype, device=images.device).view(-1, 1, 1)
        return _crop_or_pad(images, self.size, fill / 255 if images.is_floating_point() else fill)

    def _scaled(self, height: Length, width: Length) -> tuple[Length, Length]:
        rows, columns = self.resized
        if self.mode == "squash":
            return self.resized
        if self.mode == "center" and rows == columns:
            shorter = torch.sym_min(height, width)
            return rows * height // shorter, rows * width // shorter
        binding = (torch.sym_max if self.mode == "border" else torch.sym_min)(height * columns, width * rows)
        # An exported model cannot take a side that comes to one pixel.
        height, width = (torch.sym_max(2, _rounded(side * rows * columns, binding)) for side in (height, width))
        return height, width


def _rounded(numerator: Length, denominator: Length) -> Length:
    """``round(numerator / denominator)``, with halves going to the even side as there."""
    return (2 * numerator + denominator - 1 + numerator // denominator % 2) // (2 * denominator)


def _crop_or_pad(images: Tensor, size: Pair, fill: Tensor) -> Tensor:
    inside = []
    for axis, wanted in enumerate(size, 2):
        length = images.shape[axis]
        start = _rounded(torch.sym_max(length - wanted, 0), 2) - torch.sym_max(wanted - length, 0) // 2
        places = torch.arange(wanted, device=images.device) + start
        inside.append((places >= 0) & (places < length))
        images = images.index_select(axis, places * inside[-1])
    return torch.where(inside[0][:, None] & inside[1], images, fill)
