"""Runs a program in a process of its own, to see what an earlier one left in numba's cache."""

import os
import subprocess
import sys


def words_printed(program, folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()
