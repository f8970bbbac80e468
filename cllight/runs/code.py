"""The user's own code that a run depends on: the modules that its settings name, and all that those import."""

import ast
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

Digests = dict[str, str]  # by module name, so that the code may move
STANDARD_LIBRARY, CLLIGHT = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1]


class Location(NamedTuple):
    file: Path | None  # a namespace package has none
    folders: list[Path]  # where its submodules are


@dataclass(frozen=True)
class Source:
    digest: str
    imports: frozenset[str]


# A module goes on running as it was when it was imported, whatever happens to its file. Reloading makes a new spec.
_imported: dict[Path, tuple[object, Source]] = {}


class UserCode:
    """``settings`` is any part of a configuration, once it has been parsed."""

    def __init__(self, settings: Any) -> None:
        self.sources: dict[str, tuple[Path, Source]] = {}
        waiting, seen = list(_modules_named_in(settings)), {""}
        while waiting:
            name = waiting.pop()
            if name in seen:
                continue
            seen.add(name)
            waiting.append(name.rpartition(".")[0])
            if file := _users_file(name):
                self.sources[name] = file, _source(name, file)
                waiting += self.sources[name][1].imports
        self.note_imports()

    @property
    def digests(self) -> Digests:
        return {name: source.digest for name, (_, source) in sorted(self.sources.items())}

    def note_imports(self) -> None:
        """Call again after the code has run, which may have imported more of it."""
        for name, (file, source) in self.sources.items():
            if name in sys.modules:
                _imported[file] = sys.modules[name].__spec__, source


def differing(before: Digests, now: Digests) -> list[str]:
    """The modules that were edited or, failing that, those that only one side has."""
    return in_conflict(before, now) or sorted(before.keys() ^ now.keys())


def in_conflict(first: Digests, second: Digests) -> list[str]:
    return sorted(name for name in first.keys() & second.keys() if first[name] != second[name])


def edited_since(before: Digests) -> list[str]:
    """Imports nothing. A module that cannot be found from here is not known to have changed."""
    files = {name: _users_file(name) for name in before}
    return in_conflict(before, {name: _source(name, file).digest for name, file in files.items() if file})


def files_of(modules: list[str]) -> str:
    return ", ".join(str(_users_file(name) or name) for name in modules[:3])


def _modules_named_in(settings: Any) -> Iterator[str]:
    """Parsing has imported each class or function that is given by its path."""
    if isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _modules_named_in(value)
    elif isinstance(settings, str):
        module, _, attribute = settings.rpartition(".")
        while module and module not in sys.modules:  # a method, or a class within a class
            module, _, attribute = module.rpartition(".")
        named = getattr(sys.modules.get(module), attribute, None) if module else None
        if callable(named):
            yield module
            yield from (getattr(owner, "__module__", None) or "" for owner in getattr(named, "__mro__", [named]))


def _users_file(name: str) -> Path | None:
    file = _locate(name).file
    return file if file and file.is_file() else None


def _locate(name: str) -> Location:
    """Where a module of the user's is, without importing it."""
    package, _, leaf = name.rpartition(".")
    folders = _locate(package).folders if package else []
    if name == "cllight" or name.startswith(".") or (package and not folders):
        return Location(None, [])
    if name in sys.modules:
        attributes = getattr(sys.modules[name], "__dict__", {})
        file, paths = attributes.get("__file__"), attributes.get("__path__")
    elif package:
        files = [path for folder in folders for path in (folder / leaf / "__init__.py", folder / f"{leaf}.py")]
        file = next((path for path in files if path.is_file()), None)
        paths = [folder / leaf for folder in folders if (folder / leaf).is_dir()]
    else:
        spec = importlib.util.find_spec(name)
        file, paths = spec and spec.has_location and spec.origin, spec and spec.submodule_search_locations
    if file and _is_installed(Path(file).resolve(), name):
        return Location(None, [])
    return Location(Path(file).resolve() if file else None, [Path(path) for path in paths or ()])


def _is_installed(file: Path, name: str) -> bool:
    if {"site-packages", "dist-packages"} & set(file.parts):
        return True
    if file.is_relative_to(STANDARD_LIBRARY) or file.is_relative_to(CLLIGHT):
        return True
    # pip install --target puts a library in any folder, beside its metadata.
    return file.name == "__init__.py" and any(file.parents[1].glob(f"{name}-*.dist-info"))


def _source(name: str, file: Path) -> Source:
    if name in sys.modules and file in _imported and _imported[file][0] is sys.modules[name].__spec__:
        return _imported[file][1]
    content = file.read_bytes()
    try:
        tree = ast.parse(content)
    except (SyntaxError, ValueError):  # a compiled extension, or a module that nothing has imported yet
        return Source(_digest(content), frozenset())
    package = name if file.name == "__init__.py" else name.rpartition(".")[0]
    return Source(_digest(ascii(_meaning(tree)).encode()), frozenset(_imports(tree, package)))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _meaning(node: Any) -> Any:
    """A syntax tree without docstrings. Empty fields are left out too, since each Python version adds some."""
    if isinstance(node, list):
        return [_meaning(child) for child in node if not _is_docstring(child)]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _meaning(value) for name, value in ast.iter_fields(node) if name != "kind"}
    return type(node).__name__, sorted((name, value) for name, value in fields.items() if value not in (None, []))


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that may be a module, wherever in the file it is imported."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                parents = package.rsplit(".", level - 1)[:1] if level else []
                origin = ".".join(filter(None, [*parents, module]))
                yield origin
                yield from (f"{origin}.{alias.name}" for alias in names if origin)
            case ast.Call(
                func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield package + name if name.startswith(".") else name
