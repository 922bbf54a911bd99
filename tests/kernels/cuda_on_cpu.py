"""CUDA C++ with no GPU: compiled for one, and run on CPU threads."""

import ctypes
import re
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.cuda_tools import find_tool

MARGIN = 64


def kernels_in(source):
    return re.findall(r"__global__ void (?:__launch_bounds__\(.*\)\s+)?(\w+)\(", source)


def assert_compiles_cleanly(path, options, architecture, folder):
    """With no warning, and with nothing in local memory."""
    command = [find_tool("nvcc"), "-cubin", f"-arch={architecture}", "-Werror=all-warnings"]
    # CuPy adds -ftz=true to whatever it compiles.
    command += ["-Xptxas=-v", "-ftz=true", *options, str(path), "-o", folder / "cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill)", done.stderr)
    assert len(local_bytes) >= 3 * len(kernels_in(path.read_text("utf-8"))) > 0
    assert set(local_bytes) == {"0"}


@cache
def _library(source, definitions):
    header = Path(__file__).with_suffix(".h")
    source = "\n".join([source, *(f"LAUNCHER({name})" for name in kernels_in(source))])
    with TemporaryDirectory() as folder:
        built = Path(folder, "kernels.so")
        # Without these two, the variants would share their static variables.
        flags = ["-fno-gnu-unique", "-Wl,-Bsymbolic", "-std=c++20", "-shared", "-fPIC", "-pthread"]
        command = [find_tool("g++"), *flags, *definitions, "-include", header]
        subprocess.run([*command, "-o", built, "-xc++", "-"], input=source.encode(), check=True)
        return ctypes.CDLL(str(built))


def kernel_on_threads(source, name, definitions):
    """Like `cupy.RawKernel`, for NumPy's arrays."""

    def launch(grid, block, arguments):
        # Arrays are set between margins of NaN, which show any read or write beyond their ends.
        padded, words = [], []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                assert argument.flags.c_contiguous
                memory = np.pad(argument.ravel().view(np.uint8), MARGIN, constant_values=255)
                padded.append((argument, memory))
                words.append(memory.ctypes.data + MARGIN)
            else:
                assert argument is None or type(argument) is np.int64
                words.append(int(argument or 0))
        launcher = getattr(_library(source, tuple(definitions)), f"launch_{name}")
        launcher.restype = ctypes.c_bool
        assert launcher(*(*grid, 1)[:2], *block, (ctypes.c_int64 * len(words))(*words), len(words))
        for argument, memory in padded:
            assert (memory[:MARGIN] == 255).all() and (memory[-MARGIN:] == 255).all()
            argument.ravel().view(np.uint8)[:] = memory[MARGIN:-MARGIN]

    return launch
