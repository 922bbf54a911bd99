"""Finding the compilers that check GPU code on a machine with no GPU."""

import os
import shutil
import sys
from pathlib import Path

import pytest


def lacking(reason):
    """Skip the test, or fail where HCOL_REQUIRE_CUDA_TOOLS=1 says that nothing may be missing."""
    (pytest.fail if os.environ.get("HCOL_REQUIRE_CUDA_TOOLS") == "1" else pytest.skip)(reason)


def find_tool(name):
    """A program from NVIDIA's wheels, or else from PATH."""
    wheels = [str(Path(folder, "nvidia", "cu13", "bin")) for folder in sys.path]
    found = shutil.which(name, path=os.pathsep.join([*wheels, *os.get_exec_path()]))
    return found or lacking(f"{name} is not installed")
