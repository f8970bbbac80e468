"""Recognise what cllight itself wrote, which may lie among a user's images."""

import struct
from collections.abc import Iterable

CHECKPOINT_FILE, BACKBONE_FILE, DATABASE_FILE = "last.ckpt", "backbone.ckpt", "learner.sqlite"
RUN_STATE = {CHECKPOINT_FILE, DATABASE_FILE, ".learning", ".lock"}
RUN_FILES = RUN_STATE | {"config.yaml", "results.json", BACKBONE_FILE}
ONNX_PRODUCER = "cllight"
PLOT_MAKER, PLOT_SIZE = "cllight", (640, 440)  # a plot's Software tag starts with the first
PLOT_STAMP = b"tEXtSoftware\0" + PLOT_MAKER.encode()
# A plot with no stamp: RGBA of that size, then at once 100 dots an inch, where Matplotlib would sign its name.
PLOT_SHAPE = b"IHDR" + struct.pack(">IIBB", *PLOT_SIZE, 8, 6)
PLOT_DENSITY = b"pHYs" + struct.pack(">II", 3937, 3937)


def is_run_folder(names: Iterable[str]) -> bool:
    """Whether a folder that holds ``names`` is a learner's or a benchmark run's."""
    ours = RUN_FILES.intersection(names)
    return len(ours) > 1 and bool(ours & RUN_STATE)


def is_plot(path: str) -> bool:
    if not path.lower().endswith(".png"):
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            start = file.read(256)
    except OSError:  # reported when the image is read
        return False
    return PLOT_STAMP in start or (start.startswith(PLOT_SHAPE, 12) and start.startswith(PLOT_DENSITY, 37))
