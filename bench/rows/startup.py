"""What a new process does before its first result: imports, and numba's compilation."""

import os
import subprocess
import sys
import tempfile

from bench.event_files import event_file
from bench.results import Figure, duration
from bench.timing import Row, cpu_seconds, seconds_per_call

HELP, SECOND_RUN = "hcol --help", "A second run's first chunk"
HEAVY = {
    *("awkward", "coffea", "cupy", "dask", "distributed", "lightgbm", "matplotlib", "numba"),
    *("numpy", "pyarrow", "pyhf", "scipy", "torch", "uproot"),
}
_COUNT_COMPILATIONS = """
import sys
from numba.core import event
from hcol.cli.main import main

with event.install_recorder("numba:compile") as recorder:
    status = main(sys.argv[1:])
print(sum(seen.is_start for _, seen in recorder.buffer))
sys.exit(status)
"""


def python(*arguments, **variables):
    options = {"capture_output": True, "text": True, "env": os.environ | variables}
    result = subprocess.run([sys.executable, *map(str, arguments)], **options)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return result


def help_page():
    timed = python("-X", "importtime", "-m", "hcol", "--help").stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in timed}
    assert "hcol" in imported, "Python listed no imports"
    heavy = sorted(HEAVY & imported)
    seconds = seconds_per_call(lambda: python("-m", "hcol", "--help"))
    bare = seconds_per_call(lambda: python("-c", ""))
    return Figure(
        HELP,
        f"{duration(seconds)}, where Python alone takes {duration(bare)}\n"
        f"heavy imports: {', '.join(heavy) or 'none'}; target none",
        met=not heavy,
        numbers={"seconds": seconds, "bare_seconds": bare, "heavy_imports": heavy},
    )


def second_run():
    """Two processes skim one small file into new folders, starting from an empty cache."""
    command = ["-c", _COUNT_COMPILATIONS, "skim", "hmumu", event_file(1000), "--workers", 0]
    seconds, compiled = [], []
    with tempfile.TemporaryDirectory() as folder:
        for run in ("first", "second"):
            start = cpu_seconds()
            result = python(*command, "--out", f"{folder}/{run}", NUMBA_CACHE_DIR=f"{folder}/cache")
            seconds.append(cpu_seconds() - start)
            compiled.append(int(result.stdout.split()[-1]))
    assert compiled[0], "the first run compiled nothing, so the count proves nothing"
    return Figure(
        SECOND_RUN,
        f"the first `hcol skim` compiles {compiled[0]} functions and takes {duration(seconds[0])}\n"
        f"the second takes {duration(seconds[1])} and compiles {compiled[1]}; target none",
        met=not compiled[1],
        numbers={"seconds": seconds, "functions_compiled": compiled},
    )


def rows():
    yield Row(HELP, help_page)
    yield Row(SECOND_RUN, second_run)
