import json
import subprocess
import sys

import pytest

from tests.engine.cluster.processes import ENVIRONMENT, LOOPBACK
from tests.engine.toys import wait_for


@pytest.fixture(scope="module")
def start():
    """Starts Python processes, and ends them with the module."""
    started = []

    def start(*arguments, **options):
        options = {"env": ENVIRONMENT, "stderr": subprocess.DEVNULL} | options
        started.append(subprocess.Popen([sys.executable, *map(str, arguments)], **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def address(start, tmp_path_factory):
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    start("-m", "dask", "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file)
    wait_for(lambda: file.exists() and file.read_text().endswith("}"))
    return json.loads(file.read_text())["address"]
