"""Noticing a worker that holds other code than the client, such as an older import."""

import sys
from collections.abc import Mapping
from typing import Any

from hcol.engine.source_code import file_digest, is_library, source_digests
from hcol.errors import HcolError

# A module's hash when it was first used here. Reloading gives the module a new spec.
_first_seen: dict[str, tuple[Any, str | None]] = {}


def users_code(module: str) -> dict[str, str]:
    """Hashes of `module` and what it imports, less hcol and libraries, which have versions."""
    digests = source_digests({module} - {"__main__"})
    packages = {name: name.partition(".")[0] for name in digests}
    return {n: digests[n] for n, top in packages.items() if top != "hcol" and not is_library(top)}


def require_same_code(digests: Mapping[str, str], worker: str) -> None:
    for name in sorted(digests.keys() & sys.modules.keys()):
        spec = sys.modules[name].__spec__
        if name not in _first_seen or _first_seen[name][0] is not spec:
            _first_seen[name] = spec, file_digest(name)
        if _first_seen[name][1] not in (digests[name], None):
            raise HcolError(
                f"worker {worker} has other code in the module {name} than this process: "
                "update it there, and restart the workers (client.restart())"
            )
