"""Run hcol's benchmarks beside their peers, and write results.json and results.png."""

import argparse
import pkgutil
import sys
from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import bench.rows
from bench.report import processor, write_results
from bench.results import Comparison, Result, status
from bench.runner import Options, results_of

#: The benchmark that takes a user's cluster and files.
THROUGHPUT = "throughput"


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse(arguments: Sequence[str] | None) -> tuple[list[str], Options, Path]:
    available = [module.name for module in pkgutil.iter_modules(bench.rows.__path__)]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(available)}")
    add("--only", default="", metavar="TEXT", help="run just the rows whose title holds this")
    add("--rounds", type=positive, metavar="N", help="how often to time each side")
    add("--out", type=Path, default="out/bench", metavar="DIR", help="default: %(default)s")
    add = parser.add_argument_group(f"{THROUGHPUT}, which these options run alone").add_argument
    add("--scheduler", metavar="ADDRESS", help="your Dask scheduler")
    add("--files", nargs="+", default=[], metavar="FILE", help="paths, globs, folders or URLs")
    add("--chunk-size", type=positive, metavar="N", help="the most events in a chunk")
    given = parser.parse_args(arguments)
    if unknown := set(given.names) - set(available):
        parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(available)}")
    if given.scheduler or given.files or given.chunk_size:
        if set(given.names) - {THROUGHPUT}:
            parser.error(f"--scheduler, --files and --chunk-size apply only to {THROUGHPUT}")
        available = [THROUGHPUT]
    try:
        given.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {given.out} ({error.strerror}): choose another --out")
    options = Options(given.only, given.rounds, given.scheduler, (*given.files,), given.chunk_size)
    return list(dict.fromkeys(given.names or available)), options, given.out


def run(modules: Sequence[str], options: Options, out: Path) -> int:
    """The exit status is 1 if a row failed. A missed target is a result, and no failure."""
    results: dict[str, list[Result]] = {}
    written = [out / "results.json"]
    (picture := out / "results.png").unlink(missing_ok=True)
    write_results(written[0], results, options)
    for module in modules:
        name = module.rpartition(".")[2]
        print(f"== {name}", flush=True)
        for result in results_of(module, options):
            print(result, flush=True)
            results.setdefault(name, []).append(result)
            write_results(written[0], results, options)
    rows = [row for own in results.values() for row in own]
    if not rows:
        print(f"no row's title holds {options.only!r}", file=sys.stderr)
        return 1
    # `make gpu-check` may run where there is no matplotlib.
    if (comparisons := [r for r in rows if isinstance(r, Comparison)]) and find_spec("matplotlib"):
        from bench.plot import plot

        plot(comparisons, f"hcol beside its peers, on {processor()}", picture)
        written.append(picture)
    counts = Counter(map(status, rows))
    print("\nRows: " + ", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    for row in rows:
        if status(row) in ("missed", "failed"):
            peer = f", against {row.peer.name}" if isinstance(row, Comparison) else ""
            print(f"    {status(row)}: {row.work}{peer}")
    print("Wrote", " and ".join(map(str, written)))
    return int("failed" in counts)


def main(arguments: Sequence[str] | None = None) -> int:
    names, options, out = parse(arguments)
    try:
        return run([f"bench.rows.{name}" for name in names], options, out)
    except KeyboardInterrupt:
        print(f"\nStopped; the finished rows are in {out / 'results.json'}", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
