"""The results of a run as JSON, with the machine that gave them."""

import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from bench.results import Result, to_json
from bench.runner import Options
from hcol.files import write_json

FORMAT_VERSION = 1
_PACKAGES = (
    *("hcol", "awkward", "coffea", "dcor", "distributed", "jax", "numba", "numpy"),
    *("onnxruntime", "pyhf", "torch", "uproot", "vector", "weaver-core"),
)


def write_results(path: Path, results: Mapping[str, Sequence[Result]], options: Options) -> None:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    content = {
        "format_version": FORMAT_VERSION,
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": {
            "processor": processor(),
            "cores": os.cpu_count(),
            "system": platform.platform(),
        },
        "versions": versions,
        "options": asdict(options),
        "rows": [{"benchmark": name, **to_json(row)} for name in results for row in results[name]],
    }
    write_json(path, content)


def processor() -> str:
    with suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].partition("\n")[0]
    return platform.machine()
