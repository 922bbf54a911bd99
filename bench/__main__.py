"""Run the benchmarks named, or all of them, on one thread each."""

import argparse
import json
import os
import pkgutil
import statistics
from collections.abc import Iterator
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import bench.rows
from bench.timing import Comparison, Figure
from hcol.errors import UnavailableError


def describe(row: Comparison | Figure) -> str:
    if isinstance(row, Figure):
        return f"{row.work}: {row.value}"
    ours, peer = (1e3 * statistics.median(times) for times in (row.our_times, row.peer_times))
    parts = [
        f"{row.work}: hcol {ours:.4g} ms, {row.peer} {peer:.4g} ms",
        f"{row.ratio:.3g}× ({min(row.ratios):.3g} to {max(row.ratios):.3g})",
    ]
    if row.target:
        parts.append(f"target {row.target:.3g}× {'met' if row.ratio >= row.target else 'MISSED'}")
    return "; ".join(filter(None, [*parts, row.note]))


def rows_of(name: str) -> Iterator[Comparison | Figure]:
    try:
        yield from import_module(f"bench.rows.{name}").rows()
    except ModuleNotFoundError as error:
        if (error.name or "hcol").startswith(("hcol", "bench")):
            raise
        yield Figure(name, f"not run: {error.name} is not installed")
    except UnavailableError as error:
        yield Figure(name, f"not run: {error}")


def main() -> None:
    available = [module.name for module in pkgutil.iter_modules(bench.rows.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(available))
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(available):
        parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(available)}")

    # Set before any row imports a numerical library.
    for variable in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{variable}_NUM_THREADS"] = "1"
    results = []
    for name in arguments.names or available:
        for row in rows_of(name):
            print(describe(row), flush=True)
            results.append({"benchmark": name, **asdict(row)})
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=2), encoding="utf-8")


if __name__ == "__main__":
    main()
