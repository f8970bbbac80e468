"""A few numbers by which a photo's re-encoded or resized copies are known, without keeping its pixels.

They are random sums of the texture in each of 8 × 8 tiles. Sums of a difference are about as large as the difference,
so two signatures say how much two photos differ in each tile. A tile's brightness cancels out of them.
"""

import hashlib

import numpy as np

from cllight.data.copies import LEAST_CONTRAST, LEAST_SIDE, LOSSLESS
from cllight.data.images import GLANCE_SIDE, Picture

TILES_A_SIDE, SUMS_A_TILE = 8, 3
TILES, TILE_SIDE = TILES_A_SIDE**2, GLANCE_SIDE // TILES_A_SIDE
STEPS_A_LEVEL = 8  # whole numbers compare the same way on every machine
MOST_COLOUR_DIFFERENCE = 3  # in levels of 255
CHUNK = 1024

SIGNATURE = np.dtype(
    [("texture", "<i2", TILES * SUMS_A_TILE), ("colour", "<i2", 3), ("size", "<i8", 2), ("lossless", "?")]
)


def _weights() -> np.ndarray:
    """From a hash, which no library's version changes."""
    bits = np.frombuffer(hashlib.shake_128(b"cllight").digest(GLANCE_SIDE**2 * SUMS_A_TILE), np.uint8) % 2
    signs = 2.0 * bits.reshape(TILES, SUMS_A_TILE, TILE_SIDE**2) - 1
    return (signs - signs.mean(2, keepdims=True)) * STEPS_A_LEVEL / TILE_SIDE


WEIGHTS = _weights()


def signature_of(picture: Picture, path: str) -> bytes:
    """Empty for a picture that was read without its glance."""
    if picture.glance is None:
        return b""
    tiles = picture.glance.reshape(TILES_A_SIDE, TILE_SIDE, TILES_A_SIDE, TILE_SIDE).swapaxes(1, 2)
    texture = (WEIGHTS @ tiles.reshape(TILES, -1, 1)).round().ravel()
    colour = picture.sketch.pixels.mean((0, 1)).round()
    return np.array((texture, colour, picture.sketch.size, path.lower().endswith(LOSSLESS)), SIGNATURE).tobytes()


def unpacked(signatures: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(signatures), SIGNATURE)


def have_copies(photos: np.ndarray, others: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
    """Which of ``photos`` are copies of one of ``others``; with ``before``, of one before that place among them."""
    found = np.zeros(len(photos), bool)
    before = np.full(len(photos), len(others)) if before is None else before
    for start in range(0, len(others), CHUNK):
        open_places = np.flatnonzero(~found & (before > start))
        for places in np.split(open_places, range(CHUNK, len(open_places), CHUNK)):
            rows, columns = _near(photos[places], others[start : start + CHUNK])
            rows, columns = places[rows], start + columns
            allowed = columns < before[rows]
            rows, columns = rows[allowed], columns[allowed]
            for first in range(0, len(rows), CHUNK):
                pairs = first + np.flatnonzero(~found[rows[first : first + CHUNK]])
                found[rows[pairs][_are_copies(photos[rows[pairs]], others[columns[pairs]])]] = True
    return found


def _near(photos: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pairs whose textures point much the same way, which all copies do."""
    one, other = (part["texture"].astype(np.float32) for part in (photos, others))
    return np.nonzero(one @ other.T > 0.9 * np.outer(np.linalg.norm(one, axis=1), np.linalg.norm(other, axis=1)))


def _are_copies(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Pair by pair. The smaller a photo, the more of a codec's noise is left in its tiles."""
    shortest = np.minimum(one["size"], other["size"]).min(1)
    same_size = (one["size"] == other["size"]).all(1)
    (width, height), (other_width, other_height) = one["size"].T, other["size"].T
    same_shape = abs(width * other_height - height * other_width) <= one["size"].max(1) + other["size"].max(1)
    slack = np.where(same_size, 1, 2.5)  # frames from a fixed camera have one size, so there it is stricter

    first, second = (part["texture"].reshape(-1, TILES, SUMS_A_TILE) / STEPS_A_LEVEL for part in (one, other))
    contrast = np.sqrt(np.minimum((first**2).mean((1, 2)), (second**2).mean((1, 2))))
    tile_differences = ((first - second) ** 2).mean(2)
    return (
        same_shape
        & ~(same_size & one["lossless"] & other["lossless"])
        & (shortest >= LEAST_SIDE)
        & (contrast >= LEAST_CONTRAST / 2)
        & (abs(one["colour"] - other["colour"]).max(1) <= MOST_COLOUR_DIFFERENCE)
        & (np.sqrt(tile_differences.max(1)) <= slack * (1.5 + 600 / shortest))
        & (np.sqrt(tile_differences.mean(1)) <= contrast * np.minimum(slack * (0.08 + 8 / shortest), 0.25))
    )
