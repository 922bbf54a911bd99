"""Building and running the RDataFrame peer, which needs ROOT (conda-forge's `root_base`)."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np

SOURCE = Path(__file__).with_name("rdataframe_selection.cpp")
ABSENT = "not run: root-config is neither on PATH nor named by HCOL_BENCH_ROOT_CONFIG"
_CONFIG = shutil.which(os.environ.get("HCOL_BENCH_ROOT_CONFIG", "root-config"))


def _output(*command):
    # ROOT looks for its own compiler on PATH, even to run a compiled program.
    environment = os.environ | {"PATH": f"{Path(_CONFIG).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.check_output(command, text=True, env=environment).split()


def build(folder):
    """The compiled program, or None without ROOT."""
    if _CONFIG is None:
        return None
    digest = hashlib.sha256(SOURCE.read_bytes() + _CONFIG.encode()).hexdigest()[:12]
    program = folder / f"rdataframe-{digest}"
    if not program.exists():
        compiler, libraries = _output(_CONFIG, "--cxx"), _output(_CONFIG, "--libdir")[0]
        options = [*_output(_CONFIG, "--cflags", "--libs"), f"-Wl,-rpath,{libraries}"]
        _output(*compiler, "-O3", "-march=native", SOURCE, *options, "-o", program)
    return program


def run(program, path):
    """The CPU seconds of one warm pass over the file, and the histogram's bins."""
    seconds, *bins = map(float, _output(program, path))
    return seconds, np.array(bins)
