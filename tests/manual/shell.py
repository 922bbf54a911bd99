"""Runs the manual's shell and YAML blocks in bash, at the smallest size."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.manual.pages import blocks

PRELUDE = """
set -euo pipefail
hcol() {
  local smaller=()
  case $1 in run | simulate) [[ $2 == z_peak ]] || smaller+=(--preset smoke) ;; esac
  case $1 in run | simulate | skim) [[ $* == *--scheduler* ]] || smaller+=(--workers 0) ;; esac
  command hcol "$@" "${smaller[@]}"
}
pip() {
  python -m pip "$@" --quiet --no-index --no-deps --no-build-isolation --upgrade --target site
}
export PYTHONPATH=$PWD/site${PYTHONPATH:+:$PYTHONPATH}
"""


def study_file(block):
    """The name that a YAML block's first line gives it."""
    named = re.match(r"# (\S+\.yaml)\n", block.code)
    assert named, f"a YAML block begins with its file's name, as in `# mine.yaml`:\n{block.code}"
    return named[1]


def run_page(page, folder):
    for block in blocks(page, "yaml"):
        (folder / study_file(block)).write_text(block.code, encoding="utf-8")
    script = "".join(block.code for block in blocks(page, "sh"))
    # Dask's usual ports may be those of someone's real cluster.
    for port in set(re.findall(r"\b878[67]\b", script)):
        script = script.replace(port, _free_port())
    return run(["bash", "-c", PRELUDE + script], folder)


def run(command, folder):
    """What the command prints. Whatever it leaves in the background is ended."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    log = folder / "printed.txt"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1", "PATH": path},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        status = process.wait(timeout=1200)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    printed = log.read_text(encoding="utf-8")
    assert status == 0, printed
    return printed


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])
