"""The user's own model or method, `package.module:name`: finding it, and running it as its files now stand."""

import ast
import hashlib
import importlib
import importlib.util
import itertools
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from smclib.errors import SMCError
from smclib.files import workspace

_added: set[str] = set()  # the folders that were put on sys.path here
_loaded: dict[str, str] = {}  # each module's digest when it was last imported


def _search_here() -> None:
    """A console script, unlike `python`, does not look in the current folder. A notebook also looks in its parent."""
    sys.path[:] = [folder for folder in sys.path if folder not in _added]
    for folder in (str(Path.cwd()), str(workspace())):
        if folder not in sys.path:
            sys.path.append(folder)
            _added.add(folder)


def _find(module: str) -> ModuleSpec | None:
    """Where an import would find the module now. Nothing is imported."""
    parent, folders = module.rpartition(".")[0], None
    if parent:
        package = _find(parent)
        if package is None or not package.submodule_search_locations:
            return None
        folders = list(package.submodule_search_locations)
    # Without its parent's name, since a folder with no __init__.py would look its parent up among the imported modules.
    name = module.rpartition(".")[2]
    finders = [importlib.machinery.PathFinder] if parent else sys.meta_path
    return next(filter(None, (finder.find_spec(name, folders) for finder in finders)), None)


def _is_library(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(installed) or any(
        path.is_relative_to(top) for top in (sysconfig.get_path("stdlib"), Path(__file__).parent)
    )


@cache
def _imports(source: bytes, package: str) -> list[str]:
    """Every name that the source imports, at any depth. Some are not modules."""
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # importing it will say what is wrong
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    names += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
    return names


def _files(name: str) -> dict[str, Path]:
    """The named module, and all that it imports from its own package or from outside the installed libraries."""
    _search_here()
    entry = name.partition(":")[0]
    files: dict[str, Path] = {}
    waiting, seen = [entry], {""}
    while waiting:
        module = waiting.pop()
        if module in seen:
            continue
        seen.add(module)
        parent, spec = module.rpartition(".")[0], _find(module)
        waiting.append(parent)
        if spec is None or not spec.has_location or spec.origin is None:
            continue
        path = Path(spec.origin)
        if module.split(".")[0] == entry.split(".")[0] or not _is_library(path):
            files[module] = path
            waiting += _imports(path.read_bytes(), module if spec.submodule_search_locations else parent)
    if entry not in files:
        raise SMCError(f"{name}: no module {entry!r} is installed or in {Path.cwd()}")
    return files


def digest(name: str) -> str:
    """A digest of the user's files behind `name`, so that editing any of them starts new runs."""
    sources = sorted((module, path.read_bytes()) for module, path in _files(name).items())
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:16]


def load(name: str) -> Any:
    """The object that `package.module:name` names."""
    module, _, attribute = name.partition(":")
    current = digest(name)
    # A kernel outlives edits. Running its old code would store a wrong record under the new files' identity.
    if _loaded.get(module) != current:
        for each, path in _files(name).items():
            if not _is_library(path):
                for package in itertools.accumulate(each.split("."), "{}.{}".format):  # they hold it as an attribute
                    sys.modules.pop(package, None)
                with suppress(OSError):  # Python trusts this file if the source has its size and its second
                    Path(importlib.util.cache_from_source(str(path))).unlink()
    try:
        found = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise SMCError(f"cannot load {name}: {type(error).__name__}: {error}") from error
    _loaded[module] = current
    return found
