"""Where cllight keeps files, and writes that a kill or a full disk cannot leave half done."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cllight.errors import CllightError

CONFIG_KINDS = ("method", "benchmark", "backbone")  # each has a folder in configs/


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write a sibling of ``path`` and rename it over ``path`` once it is whole. One writer a path."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise CllightError(f"cannot write {path}: {error.strerror}; what was saved before is intact") from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode())


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cllight"


def find_config(name: str | Path) -> Path:
    """``name`` itself if it exists, else the file of that name among the packaged ``configs/``."""
    path = Path(name)
    if path.exists() or path.parts[:1] != ("configs",):
        return path
    package = Path(__file__).parent
    # A checkout keeps configs/ beside the package and a wheel inside it.
    return next((root / path for root in (package, package.parent) if (root / path).exists()), path)


def config_hint(name: str, kinds: Sequence[str] = CONFIG_KINDS) -> str:
    """How to give the file that a bare name stands for. Empty if there is none."""
    stem = Path(name).name.removesuffix(".yaml")
    files = (f"configs/{kind}s/{stem}.yaml" for kind in kinds)
    return next((f"; for {stem}, give -c {file}" for file in files if os.path.isfile(find_config(file))), "")
