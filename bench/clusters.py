"""Dask clusters whose processes can be measured one by one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from bench.memory import reset_peak, resident_bytes, status_bytes
from bench.timing import Elsewhere, cpu_seconds
from hcol.engine.cluster.connecting import connect
from hcol.files import read_json

_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
_START_SECONDS = 120
#: Each worker's own monitors would between them fill the process that simulated ones share.
_QUIET_WORKERS = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "60s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "10s",
    "DASK_LOGGING__DISTRIBUTED": "critical",
}


class OnWorkers(Elsewhere):
    """`work(client)`, by the CPU time of the whole local cluster and a worker's whole memory."""

    def __init__(self, work, client, *, wall_clock=False):
        self._work, self._client, self._wall_clock = work, client, wall_clock

    def __call__(self):
        return self._work(self._client)

    def clock(self):
        if self._wall_clock:
            return time.perf_counter()
        return cpu_seconds() + sum(self._client.run(time.process_time).values())

    def peak_bytes(self):
        self._client.run(resident_bytes)
        self._client.run(reset_peak)
        self()
        return max(self._client.run(status_bytes, "VmHWM").values())


@contextmanager
def separate_cluster(workers, *, simulated=False):
    """A client of `dask scheduler` and `dask worker`s on loopback, started in an empty folder.

    Simulated workers are real ones that all share one process, so that hundreds fit.
    """
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        address_file = Path(folder, "scheduler.json")

        def start(role, *options):
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *options]
            command += [] if role == "spec" else [*_LOOPBACK, "--scheduler-file", address_file]
            process = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)

        start("scheduler", "--port", "0")
        if simulated:
            options = {"nthreads": 1, "memory_limit": 0, "host": "127.0.0.1", "dashboard": False}
            options |= {"dashboard_address": "127.0.0.1:0", "local_directory": folder}
            one = {"cls": "distributed.Worker", "opts": options}
            many = json.dumps(dict.fromkeys(range(workers), one))
            stack.enter_context(patch.dict(os.environ, _QUIET_WORKERS))
            start("spec", _address(address_file), "--spec", many)
        for _ in range(0 if simulated else workers):
            start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", folder)
        with connect(0, _address(address_file)) as client:
            client.wait_for_workers(workers, timeout=_START_SECONDS)
            yield client


def _address(file):
    for _ in range(10 * _START_SECONDS):
        try:
            return read_json(file)["address"]
        except (FileNotFoundError, ValueError):
            time.sleep(0.1)
    raise TimeoutError("`dask scheduler` did not start")
