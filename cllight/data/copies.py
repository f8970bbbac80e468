"""Find the images that are re-encoded or resized copies of others. In doubt, two images are different."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from cllight.data.disk_rows import DiskRows
from cllight.data.images import SKETCH_SIDE, Sketch, in_parallel, read_image
from cllight.errors import CllightError

# Contrasts and differences are in levels of 255.
LEAST_SIDE, LEAST_CONTRAST = 32, 4
MOST_SKETCH_DIFFERENCE, MOST_DETAIL_DIFFERENCE, MOST_COLOUR_DIFFERENCE = 8, 16, 12
MOST_RELATIVE_DIFFERENCE = 0.12  # root mean square, as a share of the contrast
DETAIL_SIDE = 96
GRIDS, CELL_WIDTH, NEIGHBOURS, MOST_COMPARISONS = 12, 16, 4, 4
LOSSLESS = (".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff")
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Candidate(NamedTuple):
    path: str
    sketch: Sketch
    square: int  # a hash of the centre square


def find_copies(images: Sequence[Candidate]) -> dict[int, int]:
    """For the place of each copy, that of an earlier image which it matches and which is not itself a copy.

    So the frames of a slow film do not all merge through their neighbours.
    """
    earlier: dict[int, list[int]] = {}
    for first, second in _similar_sketches([image.sketch for image in images]):
        if _could_be_copies(images[first], images[second]):
            earlier.setdefault(second, []).append(first)
    if not earlier:
        return {}
    details = _read_details(images, sorted(set(earlier).union(*earlier.values())))
    originals: dict[int, int] = {}
    for second in sorted(earlier):
        for first in [place for place in earlier[second] if place not in originals][:MOST_COMPARISONS]:
            shortest = min(*images[first].sketch.size, *images[second].sketch.size)
            if _details_match(details.read(torch.tensor([first, second])).float(), shortest):
                originals[second] = first
                break
    return originals


def _similar_sketches(sketches: Sequence[Sketch]) -> list[tuple[int, int]]:
    """Pairs of places, the most alike first. Each sketch meets only a few neighbours in each of a few shifted grids."""
    if not sketches:
        return []
    grey = np.stack([sketch.pixels for sketch in sketches]) @ LUMA
    contrast = grey.std((1, 2))
    places = np.flatnonzero((contrast >= LEAST_CONTRAST) & [min(sketch.size) >= LEAST_SIDE for sketch in sketches])
    coarse = grey[places].reshape(-1, 4, SKETCH_SIDE // 4, 4, SKETCH_SIDE // 4).mean((2, 4)).reshape(-1, 16)
    random = np.random.default_rng(0)
    distances: dict[tuple[int, int], float] = {}
    for _ in range(GRIDS):
        cells = ((coarse + random.uniform(0, CELL_WIDTH, 16)) / CELL_WIDTH).astype(np.int64)
        cell = cells @ random.integers(2**48, size=16)
        order = np.lexsort((coarse @ random.normal(size=16), cell))
        for step in range(1, NEIGHBOURS + 1):
            shared = cell[order[step:]] == cell[order[:-step]]
            first, second = np.sort(places[np.stack([order[step:][shared], order[:-step][shared]])], 0)
            difference = grey[first] - grey[second]
            largest = np.abs(difference).max((1, 2))
            typical = difference.std((1, 2)) / np.minimum(contrast[first], contrast[second])
            close = (largest <= MOST_SKETCH_DIFFERENCE) & (typical <= MOST_RELATIVE_DIFFERENCE)
            pairs = zip(first[close].tolist(), second[close].tolist(), strict=True)
            distances.update(zip(pairs, typical[close].tolist(), strict=True))
    return sorted(distances, key=distances.__getitem__)


def _could_be_copies(one: Candidate, other: Candidate) -> bool:
    (width, height), (other_width, other_height) = one.sketch.size, other.sketch.size
    if one.sketch.size == other.sketch.size:
        # Re-encoding would have touched the centre too, and a lossless format changes nothing unless it is meant to.
        return one.square != other.square and not all(image.path.lower().endswith(LOSSLESS) for image in (one, other))
    # The same shape, to within a pixel of each.
    return abs(width * other_height - height * other_width) <= max(width, height) + max(other_width, other_height)


def _read_details(images: Sequence[Candidate], places: list[int]) -> DiskRows:
    def read(place: int) -> np.ndarray:
        # In full: a JPEG decoded at a reduced size is padded, which shifts its edges.
        return np.array(read_image(images[place].path).resize((DETAIL_SIDE, DETAIL_SIDE), Image.Resampling.BILINEAR))

    details = DiskRows()
    for pixels in in_parallel(read, places, ahead=64):
        if isinstance(pixels, CllightError):
            raise pixels
        details.append(pixels[None])
    details.places = np.searchsorted(places, np.arange(len(images)))
    return details


def _details_match(pair: torch.Tensor, shortest: int) -> bool:
    """No spot may differ, so that a small animal or a flaw tells two views of one scene apart."""
    side = min(DETAIL_SIDE, shortest // 2)  # single pixels are mostly the codec's noise
    grey = F.adaptive_avg_pool2d(torch.einsum("ncyx,c->nyx", pair, torch.from_numpy(LUMA)), side)
    colour = F.adaptive_avg_pool2d(pair[0] - pair[1], side // 4)  # codecs keep colour coarsely
    difference = grey[0] - grey[1]
    return bool(
        difference.abs().max() <= MOST_DETAIL_DIFFERENCE
        and colour.abs().max() <= MOST_COLOUR_DIFFERENCE
        and difference.std() <= MOST_RELATIVE_DIFFERENCE * grey.std((1, 2)).min()
    )
