"""Reading from real XRootD and S3 servers that are 50 ms away, beside the same files on disk."""

import os
import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import fsspec

import hcol
from bench import adl_compiled, servers
from bench.adl_files import ADL_EVENTS, adl_file
from bench.event_files import EVENTS, FOLDER, event_file
from bench.timing import Row, compare
from hcol.files import place_of
from hcol_hmumu import HmumuProcessor

LATENCY, FILES = 0.05, 8


@contextmanager
def far_folder(kind):
    if kind == "root":
        with servers.xrootd() as port, servers.delayed(port, LATENCY) as far:
            yield f"root://127.0.0.1:{far}//store"
    else:
        with (
            servers.seaweed() as port,
            servers.delayed(port, LATENCY) as far,
            patch.dict(os.environ, servers.s3_environment(far)),
        ):
            # fsspec would otherwise keep its connection to an earlier row's server.
            fsspec.get_filesystem_class("s3").clear_instance_cache()
            yield "s3://store"


def run(processor, paths):
    """One file stands for several, so each is a dataset."""
    fileset = {f"copy{n}": {"files": [p], "metadata": {"copy": n}} for n, p in enumerate(paths)}
    with warnings.catch_warnings(action="ignore"):
        return hcol.run(processor, fileset, shared_files=True)


def same(ours, theirs):
    assert ours.account.events_read == theirs.account.events_read > 0
    assert repr(ours.output) == repr(theirs.output)


def measure(work, kind, processor, file):
    with far_folder(kind) as folder, tempfile.TemporaryDirectory(dir=FOLDER) as near:
        names = [f"{number}.root" for number in range(FILES)]
        for name in names:
            (place_of(folder) / name).write_bytes(file().read_bytes())
            os.link(file(), f"{near}/{name}")
        far, local = (
            partial(run, processor, [f"{at}/{n}" for n in names]) for at in (folder, near)
        )
        options = {"agree": same, "at_most": 1.3, "clock": time.perf_counter, "memory": False}
        return compare(work, far, "the same files on disk", local, **options).run()


def rows():
    selection = (
        f"H → μμ selection, {FILES} files of {EVENTS:,} events",
        HmumuProcessor(),
        event_file,
    )
    query = f"ADL 6, {FILES} LZMA files of {ADL_EVENTS:,} events", partial(adl_compiled.ours, 6)
    for kind in ("root", "s3"):
        for title, processor, file in (selection, (*query, partial(adl_file, compression="lzma"))):
            work = f"{title}, {kind}:// at {1000 * LATENCY:.0f} ms"
            yield Row(work, partial(measure, work, kind, processor, file))
