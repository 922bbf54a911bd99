"""A scheduler and workers on hosts of their own, each a network and a mount namespace.

They are joined by veth pairs and a bridge. None of them sees the client's folder.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from itertools import count

import pytest

import hcol
from bench.servers import answers, running
from hcol.cli.main import main
from hcol.engine.cluster import connect
from hcol.engine.skims import open_skim
from tests.engine.cluster.processes import ENVIRONMENT
from tests.engine.toys import Leading, assert_matches, expected, toy_file, wait_for

NETWORK = "10.77.0"
SCHEDULER = f"tcp://{NETWORK}.2:8786"
NUMBERS = count(3)


def ip(*words):
    subprocess.run(["ip", *" ".join(map(str, words)).split()], check=True)


def host(number, hidden, *command):
    """A program on a new host, where the folder `hidden` is empty."""
    name = f"host{number}"
    ip("netns add", name)
    ip("link add", name, "type veth peer name eth0 netns", name)
    ip("link set", name, "master bridge0 up")
    for words in (
        f"address add {NETWORK}.{number}/24 dev eth0",
        "link set eth0 up",
        "link set lo up",
    ):
        ip("-netns", name, words)
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
    dask = [
        sys.executable,
        "-m",
        "dask",
        *command,
        "--host",
        f"{NETWORK}.{number}",
        "--no-dashboard",
    ]
    environment = ENVIRONMENT | {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "20s"}
    until = answers(8786, f"{NETWORK}.2")
    return running("ip", "netns", "exec", name, *hiding, *dask, until=until, env=environment)


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """The client's disk, with the scheduler running."""
    if len(subprocess.check_output(["ip", "-oneline", "link", "show", "up"]).splitlines()) > 1:
        pytest.fail("this changes the network, so run it through `make cluster-check`")
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    ip("link add bridge0 up type bridge")
    ip(f"address add {NETWORK}.1/24 dev bridge0")
    with host(2, folder := tmp_path_factory.mktemp("client"), "scheduler"):
        yield folder


@pytest.fixture
def workers(disk):
    """Three processes, by the names of their hosts."""
    with ExitStack() as stack, connect(0, SCHEDULER) as client:
        wait_for(lambda: not client.nthreads())
        command = "worker", SCHEDULER, "--nthreads=1", "--no-nanny", "--memory-limit=0"
        numbers = [next(NUMBERS) for _ in range(3)]
        started = {f"host{n}": stack.enter_context(host(n, disk, *command)) for n in numbers}
        client.wait_for_workers(3, timeout=120)
        assert not any(client.run(os.listdir, str(disk)).values())
        yield started


FAULTS = {
    "none": lambda name, process: None,
    "a cut link": lambda name, process: ip("link set", name, "down"),
    "a dead host": lambda name, process: (ip("link delete", name), process.kill()),
    "a frozen worker": lambda name, process: process.send_signal(signal.SIGSTOP),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_skim_is_the_same_whatever_befalls_a_worker(disk, workers, fault):
    inputs, out = [toy_file(disk, seed, 2000) for seed in range(4)], disk / fault
    struck = threading.Event()

    def progress(done, total):
        if done > total // 3 and not struck.is_set():
            struck.set()
            FAULTS[fault](*next(iter(workers.items())))

    with connect(0, SCHEDULER) as client:
        options = {"client": client, "chunk_size": 50, "progress": progress}
        result = hcol.skim(Leading(seconds=0.05), inputs, out, **options)
    reference = expected(*range(4), events=2000)
    assert struck.is_set()
    assert_matches(result.output["input"], reference)
    again = hcol.run(Leading(), open_skim(out).fileset())
    assert again.output["input"]["selected"] == reference["selected"]


@pytest.mark.parametrize(
    ("study", "results"), [("hmumu", "discriminators"), ("holistic", "channels")]
)
def test_a_whole_study_needs_no_shared_disk(disk, workers, study, results):
    found = []
    for name, where in [("local", "--workers=2"), ("hosts", f"--scheduler={SCHEDULER}")]:
        out = disk / study / name
        assert main(["run", study, "--preset=smoke", f"--out={out}", where]) == 0
        text = (out / "results.json").read_text().replace(str(out), "")
        found.append(json.loads(text)[results])
    assert found[0] == found[1]
