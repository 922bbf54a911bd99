"""Building and running the RDataFrame peer, which needs ROOT."""

import hashlib
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from bench.memory import reset_peak, status_bytes
from bench.timing import Elsewhere
from hcol.errors import UnavailableError
from hcol.files import atomic_path

_ABSENT = (
    "ROOT is not installed: `conda create --prefix DIR --channel conda-forge root_base`, "
    "and set HCOL_BENCH_ROOT_CONFIG=DIR/bin/root-config"
)


class Program(Elsewhere):
    """A call gives the histogram's bins. The program stays up, so its start is not counted."""

    def __init__(self, process):
        self._process = process

    def __call__(self):
        return np.array(self._ask("fill").split(), float)

    def clock(self):
        return sum(self._process.cpu_times()[:2])

    def peak_bytes(self):
        self._ask("trim")
        before = reset_peak(str(self._process.pid))
        self()
        return status_bytes("VmHWM", str(self._process.pid)) - before

    def _ask(self, request):
        print(request, file=self._process.stdin, flush=True)
        return self._process.stdout.readline()


def program(path, build_folder, name="selection", *arguments):
    source = Path(__file__).with_name(f"rdataframe_{name}.cpp")
    return root_program(source, build_folder, [path, *arguments])


@contextmanager
def root_program(source, build_folder, arguments, libraries=()):
    config = shutil.which(os.environ.get("HCOL_BENCH_ROOT_CONFIG", "root-config"))
    if config is None:
        raise UnavailableError(_ABSENT)
    # ROOT looks for its own compiler on PATH, even to run a compiled program.
    search = f"{Path(config).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"text": True, "env": os.environ | {"PATH": search}}

    def output(*command):
        return subprocess.check_output(command, **options).split()

    digest = hashlib.sha256(source.read_bytes() + config.encode()).hexdigest()[:12]
    built = build_folder / f"{source.stem}-{digest}"
    if not built.exists():
        flags = ["-O3", "-march=native", *output(config, "--cflags", "--libs"), *libraries]
        flags.append(f"-Wl,-rpath,{output(config, '--libdir')[0]}")
        with atomic_path(built) as partial:
            output(*output(config, "--cxx"), source, *flags, "-o", partial)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([built, *arguments], **pipes, **options) as process:
        yield Program(process)
