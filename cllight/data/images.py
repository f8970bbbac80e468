"""Image files as 8-bit RGB pixels."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cllight.errors import CllightError

EXTENSIONS = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def read_image(path: Path) -> Image.Image:
    """Upright, with 16-bit values scaled and transparent parts on white."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise CllightError(f"cannot read the image {path}: {error}") from error
    if image.mode.startswith("I"):
        image = Image.fromarray(((np.asarray(image).clip(0, 65535).astype(np.uint32) + 128) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
