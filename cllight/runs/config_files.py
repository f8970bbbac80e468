"""Find the configuration files that the arguments name."""

import codecs
import difflib
import locale
import re
from collections.abc import Sequence
from pathlib import Path

import yaml

from cllight.errors import CllightError
from cllight.files import config_hint, find_config


def with_packaged_configs(arguments: Sequence[str]) -> list[str]:
    words = [word for argument in arguments for word in re.split("(?<=^--config)=", argument)]
    for index, word in enumerate(words[:-1]):
        if word in ("-c", "--config") and not words[index + 1].startswith("{"):
            path = find_config(words[index + 1])
            if not path.is_file():
                name = words[index + 1]
                raise CllightError(f"no configuration file {name}{config_hint(name) or _closest(Path(name))}")
            words[index + 1] = _readable_in_any_locale(path)
    return words


def _closest(path: Path) -> str:
    names = [file.stem for file in find_config(path.parent).glob("*.yaml")]
    close = difflib.get_close_matches(path.stem.lower(), names, n=1)
    return f"; did you mean {path.with_name(close[0] + '.yaml').as_posix()}?" if close else ""


def _readable_in_any_locale(path: Path) -> str:
    """jsonargparse decodes a file as the locale says, which on Windows is not UTF-8. It also takes YAML itself."""
    content = path.read_bytes()
    if content.isascii() or codecs.lookup(locale.getpreferredencoding(False)).name == "utf-8":
        return str(path)
    return yaml.safe_dump(yaml.safe_load(content), default_flow_style=True, sort_keys=False, width=10**6).strip()
