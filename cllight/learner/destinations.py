"""What ``export`` and ``--plot`` may overwrite. An earlier output is known by its content, not its name."""

import os
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from cllight.data.own_output import DATABASE_FILE, ONNX_PRODUCER, PLOT_MAKER, PLOT_SIZE
from cllight.engine.upgrade import FORMAT_KEY
from cllight.errors import require
from cllight.learner.store import LearnerFolder
from cllight.serving.database import keeps_features
from cllight.serving.graphs import SERVING_FILES

EXPORT_FORMAT = 2  # 1 had no stamp
EXPORT_STAMP = "cllight.json"
STORE_FILES = [DATABASE_FILE + suffix for suffix in ("", "-journal", "-wal", "-shm")]  # SQLite's own, beside it
PLOT_SOFTWARE, CONFUSION_SOFTWARE = f"{PLOT_MAKER} forecast", f"{PLOT_MAKER} test"


def _member(file: Path, name: str) -> bytes:
    """Of a PyTorch archive, which holds one folder of any name. Empty if there is no such member."""
    with zipfile.ZipFile(file) as archive:
        return b"".join(archive.read(member) for member in archive.namelist() if member.partition("/")[2] == name)


def _is_export(file: Path) -> bool:
    with file.open("rb") as stream:
        # An ONNX file starts with the fields ir_version and producer_name.
        if re.match(rb"\x08.\x12\x07" + ONNX_PRODUCER.encode(), stream.read(16), re.DOTALL):
            return True
    if _member(file, f"extra/{EXPORT_STAMP}"):
        return True
    return b"L__self__,,cllight.learning.export.Deployed" in _member(file, "models/model.json")


def _is_forecast_plot(file: Path) -> bool:
    with Image.open(file, formats=["PNG"]) as image:
        if image.info.get("Software") == PLOT_SOFTWARE:
            return True
        # Version 0.2.0 left no stamp. Its plot has no metadata, and axes in a place where no other plot has them.
        if (image.size, image.mode, set(image.info)) != (PLOT_SIZE, "RGBA", {"dpi"}):
            return False
        dark = np.asarray(image.convert("L")) < 60
    return bool(dark[35:388, [230, 614]].all() and dark[[35, 387], 230:615].all())


def _is_confusion_plot(file: Path) -> bool:
    with Image.open(file, formats=["PNG"]) as image:
        return image.info.get("Software") == CONFUSION_SOFTWARE


def _is_checkpoint(file: Path) -> bool:
    return FORMAT_KEY.encode() in _member(file, "data.pkl")


def _names_a_method(file: Path) -> bool:
    return b"seed_everything:" in (text := file.read_bytes()) and b"cllight." in text


def _holds(recognise: Callable[[Path], bool], file: Path) -> bool:
    try:
        return file.is_file() and recognise(file)
    except Exception:  # readers raise many kinds of error on files that are not theirs
        return False


def _run_needing(file: Path) -> Path | None:
    """The run or learner, this one or any other, that keeps its state in ``file``."""
    for folder in file.parents:
        run, name = LearnerFolder(folder), file.relative_to(folder).parts[0].casefold()
        state = (run.checkpoint, run.backbone, run.config, run.results, run.workshop, *run.kept_models())
        if name in (*(path.name for path in state), *STORE_FILES, *SERVING_FILES, "undo", ".lock"):
            if keeps_features(folder):
                return folder
            checkpoints = (run.checkpoint, run.backbone, run.workshop / run.checkpoint.name)
            has_run = run.checkpoint.exists() or run.results.exists() or (folder / ".lock").exists()
            if (has_run and _holds(_names_a_method, run.config)) or any(_holds(_is_checkpoint, c) for c in checkpoints):
                return folder
    return None


@dataclass(frozen=True)
class Output:
    name: str
    verb: str
    formats: str
    recognise: Callable[[Path], bool]
    misleading_suffixes: tuple[str, ...]

    def require_place(self, file: Path, force: bool) -> None:
        """Refuse a ``file`` that cannot be written, or whose loss the user has not agreed to."""
        refusal = f"cannot {self.verb} over {file}"
        # A link is replaced itself, so both it and what it leads to count.
        for path in (Path(os.path.realpath(file.parent), file.name), Path(os.path.realpath(file))):
            run = _run_needing(path)
            require(run is None, f"{refusal}: the run in {run} needs it")
        require(file.is_file() or not file.exists(), f"{refusal}: it is not an ordinary file")
        replaceable = force or not file.exists() or not file.stat().st_size or _holds(self.recognise, file)
        require(replaceable, f"{refusal}: it is not an earlier {self.name}; choose another name, or give --force")
        require(file.suffix.lower() not in self.misleading_suffixes, f"{file}: the {self.name} is {self.formats}")
        folder = next(parent for parent in file.absolute().parents if parent.exists())
        require(folder.is_dir() and os.access(folder, os.W_OK), f"cannot write {file}: {folder} is no writable folder")


EXPORT = Output(
    "export",
    "export",
    "a .pt2 or an .onnx file",
    _is_export,
    (".engine", ".gguf", ".h5", ".keras", ".mlmodel", ".mlpackage", ".ort", ".pb", ".pte", ".safetensors", ".tflite"),
)
FORECAST_PLOT = Output(
    "forecast plot", "plot", "a PNG file", _is_forecast_plot, (".eps", ".html", ".pdf", ".ps", ".svg")
)
CONFUSION_PLOT = replace(FORECAST_PLOT, name="confusion plot", recognise=_is_confusion_plot)
