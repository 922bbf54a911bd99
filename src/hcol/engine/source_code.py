"""Which source files a module uses, found without importing anything."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path

import hcol
from hcol.files import sha256_of

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def source_digests(modules: Iterable[str], own_packages: Iterable[str] = ()) -> dict[str, str]:
    """A hash for each of these modules and all that they import, even inside functions.

    Imports are followed through hcol, `own_packages` and whatever is not an installed library.
    A library stands for itself by its version.
    """
    own = {"hcol", *own_packages}
    digests: dict[str, str] = {}
    pending = set(modules)
    while pending:
        name = pending.pop()
        package = name.partition(".")[0]
        if package not in own and is_library(package):
            digests[package] = _version(package)
        elif name not in digests and (file := _source_file(name)):
            status = file.stat()
            digests[name], imports = _scan(name, file, status.st_mtime_ns, status.st_size)
            pending |= imports
    return digests


def file_digest(module: str) -> str | None:
    file = _source_file(module)
    return sha256_of(file) if file else None


@cache
def is_library(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return True
    spec = _spec(package)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(p.startswith(_INSTALLED) or "site-packages" in p for p in filter(None, places))


@cache
def _version(package: str) -> str:
    if package in sys.stdlib_module_names:
        return ""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def _spec(name: str) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent = name.rpartition(".")[0]
    if not parent:
        return find_spec(name)
    # `find_spec` would import the parent.
    places = getattr(_spec(parent), "submodule_search_locations", None)
    found = (finder.find_spec(name, list(places)) for finder in sys.meta_path) if places else ()
    return next(filter(None, found), None)


def _source_file(name: str) -> Path | None:
    origin = getattr(_spec(name), "origin", None)
    return Path(origin) if origin and origin.endswith(".py") and Path(origin).is_file() else None


@cache
def _scan(name: str, file: Path, *stamp: int) -> tuple[str, frozenset[str]]:
    text = file.read_bytes()
    package = name if file.name == "__init__.py" else name.rpartition(".")[0]
    imports = frozenset(_imports(ast.parse(text), package))
    return hashlib.sha256(text).hexdigest(), imports


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    has_hcol = False
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
            has_hcol |= any(alias.name.partition(".")[0] == "hcol" for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (_home(module, alias.name) for alias in node.names)
    for node in ast.walk(tree) if has_hcol else ():
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "hcol":
            yield _home("hcol", node.attr)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Expressions are nine tenths of a tree, and hold no import."""
    yield node
    for block in ("body", "handlers", "orelse", "finalbody", "cases"):
        for inner in getattr(node, block, ()):
            yield from _statements(inner)


def _home(module: str, name: str) -> str:
    """Where `module.name` is, should it be a module or one of hcol's lazy names."""
    return (hcol._HOMES.get(name) if module == "hcol" else None) or f"{module}.{name}"
