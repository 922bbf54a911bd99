"""Loading a package's public names on first use, so that nobody imports torch for one kernel."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

__all__ = ["names_from_stub"]


def names_from_stub(package: str) -> tuple[Callable[[str], Any], Callable[[], Any], list[str]]:
    """`__getattr__`, `__dir__` and `__all__` for the names that its `__init__.pyi` imports.

    Type checkers read that same file, so a public name is listed once.

    Args:
        package: The name of the package, which is being imported.

    Returns:
        The three, to be assigned in its `__init__.py`.
    """
    members = vars(sys.modules[package])
    stub = ast.parse(Path(members["__file__"] + "i").read_bytes())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    homes = {alias.name: node.module or "" for node in imports for alias in node.names}

    def load(name: str) -> Any:
        if name in homes:
            return members.setdefault(name, getattr(import_module(homes[name]), name))
        if name.isidentifier() and not name.startswith("_") and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")  # `import hcol` is enough for `hcol.jets`
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load, lambda: sorted(homes), sorted(homes)
