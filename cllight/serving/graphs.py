"""The files that let a learner answer without torch. Each is a zip archive of ONNX graphs and their description.

They follow from the learner's other files, and say from which, so one that is stale or damaged is passed over.
"""

import hashlib
import io
import json
import os
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cllight.data.own_output import CHECKPOINT_FILE
from cllight.files import atomic_write, cache_folder

FORMAT = 1
BACKBONE_GRAPH = "backbone.graph"  # framed pixels to features; it holds nothing that was learnt
LEARNER_GRAPH = "learner.graph"  # what a last.ckpt has learnt, class names included
SERVING_FILES = (BACKBONE_GRAPH, LEARNER_GRAPH)
DESCRIPTION = "description.json"


class Bundle(NamedTuple):
    source: str  # a digest of what it was made from
    description: dict[str, Any]
    graphs: Mapping[str, bytes]

    def packed(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            stamp = {"format": FORMAT, "source": self.source}
            for name, content in {DESCRIPTION: json.dumps(self.description | stamp).encode(), **self.graphs}.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        return buffer.getvalue()

    def write(self, path: Path) -> None:
        """Several processes may do this at once."""
        own = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        with atomic_write(own) as stream:
            stream.write(self.packed())
        os.replace(own, path)


def read_bundle(file: Path | io.BytesIO, source: str) -> Bundle | None:
    """None unless the file is there, whole, of this format, and made from ``source``."""
    try:
        with zipfile.ZipFile(file) as archive:
            description = json.loads(archive.read(DESCRIPTION))
            if (description.pop("format"), description.pop("source")) != (FORMAT, source):
                return None
            names = [name for name in archive.namelist() if name != DESCRIPTION]
            return Bundle(source, description, {name: archive.read(name) for name in names})
    except Exception:  # damage can raise many kinds of error
        return None


def backbone_source(fingerprint: str, side: int) -> str:
    return hashlib.sha256(repr((FORMAT, fingerprint, side)).encode()).hexdigest()[:24]


def checkpoint_source(run: Path) -> str:
    with (run / CHECKPOINT_FILE).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def in_cache(source: str) -> Path:
    return Path(os.environ.get("CLLIGHT_GRAPHS") or cache_folder() / "graphs") / f"{source}.graph"


def name_for(task: str | None) -> str:
    """Of the graph that scores a task's classes, or all."""
    return "all" if task is None else f"task {task}"


def keep_learner_graph(run: Path, bundle: Bundle) -> None:
    """It takes no lock, so it looks afterwards whether the learner has meanwhile forgotten something."""
    bundle.write(run / LEARNER_GRAPH)
    if not (run / CHECKPOINT_FILE).exists() or checkpoint_source(run) != bundle.source:
        discard(run)


def discard(run: Path, name: str = LEARNER_GRAPH) -> None:
    """Delete one of a learner's graph files, with whatever a killed writer left of it."""
    for path in (*run.glob(f".*{name}.*"), run / name):
        path.unlink(missing_ok=True)
