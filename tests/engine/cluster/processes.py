"""A real `dask scheduler` and `dask worker` processes, for tests."""

import os
from pathlib import Path

SEARCHED = [str(Path(__file__).parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(SEARCHED)}
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def start_worker(start, address, *more, **options):
    arguments = ("worker", address, *LOOPBACK, "--no-nanny", "--nthreads", 1, *more)
    return start("-m", "dask", *arguments, **options)
