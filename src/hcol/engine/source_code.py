"""Which source files a module uses, found without importing anything."""

import ast
import hashlib
import re
import sys
import sysconfig
import zipfile
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from hcol.errors import InputError

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_CHANGING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"}
_EMPTY = re.compile(
    r"None|\{\}|\[\]|(dict|list|set)\(\)|.*(defaultdict|Counter|OrderedDict|deque)\(.*"
)
# The hash of each imported module's file when it was first seen. A reload brings a new spec.
_as_imported: dict[str, tuple[ModuleSpec | None, str]] = {}


class _Source(NamedTuple):
    digest: str
    imports: frozenset[str]
    #: The names that it sets to literals, and the names of what is meant to change as it runs.
    literals: set[str]
    changing: set[str]


def code_fingerprint(module: str) -> str:
    """A hash of a module's source, of all that it imports, and of the libraries among those."""
    digests = source_digests([module], [module.partition(".")[0]])
    if not _source(module):
        raise InputError(f"there is no Python module {module!r}")
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()[:24]


def source_digests(modules: Iterable[str], own_packages: Collection[str] = ()) -> dict[str, str]:
    """A hash for each of these modules and all that they import, even inside functions.

    Imports are followed through `own_packages` and whatever is not an installed library. A library
    stands for itself by the record of what was installed, and hcol by all of its source.
    """
    digests: dict[str, str] = {}
    pending, seen = set(modules), {"", "__main__"}
    while pending:
        seen.add(name := pending.pop())
        package = name.partition(".")[0]
        if package == "hcol":
            digests[package] = hcol_fingerprint()
        elif package not in own_packages and is_library(package):
            digests[package] = _installed(package)
        elif source := _source(name):
            digests[name] = imported_digest(name) or source.digest
            pending |= {*source.imports, name.rpartition(".")[0]} - seen
    return digests


@cache
def hcol_fingerprint() -> str:
    """A hash of hcol's source, and of the versions of the libraries that it needs."""
    files = sorted(Path(__file__).parents[1].rglob("*.*"))
    source = b"".join(file.read_bytes() for file in files if file.suffix in (".py", ".cu"))
    stated = (
        line for found in metadata.distributions(name="hcol") for line in found.requires or ()
    )
    needed = sorted({re.split(r"[^\w-]", line)[0] for line in stated if "extra ==" not in line})
    return hashlib.sha256(source + repr([*map(version_of, needed)]).encode()).hexdigest()


@cache
def version_of(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


def imported_digest(name: str) -> str | None:
    """The hash of an imported module's file. Once asked for, it outlasts edits to that file."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None:
        return None
    if _as_imported.get(name, [None])[0] is not spec:
        if not (source := _source(name)):
            return None
        _as_imported[name] = spec, source.digest
    return _as_imported[name][1]


def file_digest(name: str) -> str | None:
    return source.digest if (source := _source(name)) else None


def settings_of(name: str) -> tuple[set[str], set[str]]:
    """The names that a module sets to literals, and those of its caches and counters."""
    return (source.literals, source.changing) if (source := _source(name)) else (set(), set())


def was_reinstalled(package: str) -> bool:
    """Whether a library's files have changed since this process was first asked about them."""
    return _installed(package) != _installed.__wrapped__(package)


@cache
def is_library(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return True
    spec = _spec(package) if package else None
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(p.startswith(_INSTALLED) or "-packages/" in p for p in filter(None, places))


@cache
def _installed(package: str) -> str:
    """A version is not enough: an analyst reinstalls a package of their own without raising it."""
    spec = _spec(package)
    if package in sys.stdlib_module_names or spec is None:
        return ""
    place = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    named = metadata.distributions(name=package, path=[str(place.parent)])
    for record in (distribution.read_text("RECORD") for distribution in named):
        # The other lines, of scripts and bytecode, differ from one environment to the next.
        lines = [line for line in (record or "").splitlines() if line.startswith(place.name)]
        if hashed := sorted(line for line in lines if ",sha" in line and ".pyc," not in line):
            return hashlib.sha256("".join(hashed).encode()).hexdigest()
    files = sorted(place.rglob("*.py")) if place.is_dir() else filter(Path.is_file, [place])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _spec(name: str) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent = name.rpartition(".")[0]
    if not parent:
        return find_spec(name)
    # `find_spec` would import the parent.
    places = list(getattr(_spec(parent), "submodule_search_locations", None) or ())
    try:
        found = (finder.find_spec(name, places) for finder in sys.meta_path if places)
        return next(filter(None, found), None)
    except KeyError:  # A folder without `__init__.py` asks for its parent module.
        folder = ModuleSpec(name, None)
        folder.submodule_search_locations = [f"{p}/{name.rpartition('.')[2]}" for p in places]
        return folder


def _source(name: str) -> _Source | None:
    spec: Any = _spec(name)
    stored = getattr(getattr(spec, "loader", None), "archive", getattr(spec, "origin", None))
    if not (stored and spec.origin and Path(stored).is_file()):
        return None
    status = Path(stored).stat()
    return _scan(name, Path(spec.origin), Path(stored), status.st_ctime_ns, status.st_size)


@cache
def _scan(name: str, file: Path, stored: Path, *stamp: int) -> _Source:
    """`stored` is the file itself, or the zip archive that holds it."""
    place = file if stored == file else zipfile.Path(stored, str(file.relative_to(stored)))
    text = place.read_bytes() if place.exists() else b""
    try:
        tree = ast.parse(text if file.suffix == ".py" else "")
    except SyntaxError:  # It is being edited, and what runs was imported before.
        tree = ast.parse("")
    if file.name == "__init__.py" and (stub := file.with_suffix(".pyi")).is_file():
        tree.body += ast.parse(stub.read_bytes()).body  # the names that it loads on first use
    package = name if file.name == "__init__.py" else name.rpartition(".")[0]
    return _Source(
        hashlib.sha256(text).hexdigest(), frozenset(_imports(tree, package)), *_settings(tree)
    )


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Expressions are nine tenths of a tree, and hold no import."""
    yield node
    for block in ("body", "handlers", "orelse", "finalbody", "cases"):
        for inner in getattr(node, block, ()):
            yield from _statements(inner)


def _settings(tree: ast.Module) -> tuple[set[str], set[str]]:
    """A cache starts empty and a counter is changed by a function, so neither is a setting."""
    literals, changing = set[str](), set[str]()
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = {n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name)}
            if _EMPTY.fullmatch(ast.unparse(node.value)):
                changing |= names
            elif not any(isinstance(part, ast.Name) for part in ast.walk(node.value)):
                literals |= names
    functions = (node for node in _statements(tree) if isinstance(node, ast.FunctionDef))
    changing.update(name for f in functions for node in ast.walk(f) for name in _changed_by(node))
    return literals, changing


def _changed_by(node: Any) -> Iterator[str]:
    if isinstance(node, ast.Global):
        yield from node.names
    is_written = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    if is_written or getattr(node, "attr", None) in _CHANGING_METHODS:
        while isinstance(node, ast.Attribute | ast.Subscript):
            yield f".{getattr(node, 'attr', '')}"
            if isinstance(node := node.value, ast.Name):
                yield node.id
