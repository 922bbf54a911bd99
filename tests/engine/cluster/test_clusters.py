"""A real `dask scheduler` and `dask worker` processes on loopback, some really killed."""

import importlib
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster

import hcol
from hcol.engine import executors
from hcol.engine.cluster import connecting as cluster, shipping, waiting
from hcol.engine.cluster.connecting import connect
from hcol.engine.skims import open_skim
from hcol.engine.tasks import map_tasks
from hcol.errors import HcolError, InputError
from tests.engine.cluster.processes import start_worker
from tests.engine.toys import (
    Leading,
    assert_matches,
    damage_last_basket,
    expected,
    logged,
    toy_file,
    wait_for,
)


@pytest.fixture(scope="module")
def client(start, address):
    start_worker(start, address, "--name", "plain")
    start_worker(start, address, "--name", "owner", "--resources", "GPU=1")
    with connect(0, address) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


def named(client, name):
    return next(
        key
        for key, worker in client.scheduler_info(n_workers=-1)["workers"].items()
        if worker["name"] == name
    )


def left_over(client):
    return client.run_on_scheduler(
        lambda dask_scheduler: [*dask_scheduler.tasks, *dask_scheduler.worker_plugins]
    )


def test_workers_add_in_a_tree_with_few_tasks_in_flight(client, tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "TASK_SIZE", 1)
    monkeypatch.setattr(executors, "FAN_IN", 3)
    before, known = left_over(client), []
    files = [toy_file(tmp_path, seed) for seed in range(4)]

    def watch(done, total):
        if done % 10 == 0:
            known.append(len(left_over(client)))

    result = hcol.run(Leading(), files, client=client, chunk_size=5, progress=watch)
    assert_matches(result.output["input"], expected(0, 1, 2, 3))
    assert max(known) < 90 < result.account.chunks
    wait_for(lambda: left_over(client) == before)


def test_a_file_that_fails_late_is_dropped_whole_across_workers(client, tmp_path):
    files = [toy_file(tmp_path, seed, events=1200) for seed in range(3)]
    damage_last_basket(files[1])
    with pytest.raises(InputError, match=r"toy1\.root cannot be read"):
        hcol.run(Leading(), files, client=client, chunk_size=100)
    result = hcol.run(Leading(), files, client=client, chunk_size=100, skip_bad_files=True)
    assert_matches(result.output["input"], expected(0, 2, events=1200))


def test_a_scripts_classes_cross_to_the_workers_and_back(client, tmp_path):
    class Count:
        def __init__(self, events):
            self.events = events

        def __add__(self, other):
            assert isinstance(other, Count)
            return Count(self.events + other.events)

    class Counting:
        seen = 0

        def process(self, events):
            Counting.seen += len(events) * isinstance(events.metadata["kind"], Count)
            return Count(Counting.seen)

    fileset = {"a": {"files": [toy_file(tmp_path)], "metadata": {"kind": Count(0)}}}
    output = hcol.run(Counting(), fileset, client=client, chunk_size=5).output
    assert (type(output), output.events, Counting.seen) == (Count, 200, 0)


def test_tasks_come_back_in_order_and_errors_as_themselves(client):
    def halve(number):
        if number < 0:
            raise InputError("a negative number")
        return number / 2

    seen = []
    halves = map_tasks(halve, range(30), client=client, progress=lambda *p: seen.append(p))
    assert halves == [number / 2 for number in range(30)] and seen[-1] == (30, 30)
    assert map_tasks(list, [(len, "ab")], client=client) == [[len, "ab"]]
    with pytest.raises(InputError, match="a negative number"):
        map_tasks(halve, [1, -1, 2], client=client)


def test_gpu_work_goes_only_to_the_worker_that_owns_one(client, tmp_path):
    (owner,) = client.run(os.getpid, workers=[named(client, "owner")]).values()
    assert set(map_tasks(lambda _: os.getpid(), range(9), client=client, device="cuda")) == {owner}
    processor = Leading(log=tmp_path / "log")
    processor.device = "cuda"
    hcol.run(processor, toy_file(tmp_path), client=client, chunk_size=20)
    assert {process for process, *_ in logged(processor.log)} == {str(owner)}


def test_all_the_cores_feed_the_gpus_worker_and_take_the_tasks_that_need_none(client):
    (owner,) = client.run(os.getpid, workers=[named(client, "owner")]).values()

    def read(item):
        time.sleep(0.05)
        return item, os.getpid()

    done = map_tasks(
        lambda prepared: (*prepared, os.getpid()),
        range(24),
        client=client,
        device=lambda item: "cuda" if item % 2 else "cpu",
        prepare=read,
    )
    items, readers, finishers = np.transpose(done)
    assert items.tolist() == list(range(24)) and set(finishers[1::2]) == {owner}
    assert set(readers[1::2]) - {owner} and set(finishers[::2]) - {owner}
    assert map_tasks(abs, [1], client=None, prepare=lambda item: item - 3) == [2]


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("sys.modules['hcol'] = None", "lacks hcol"),
        ("hcol.__version__ = '0.0.1'", "has hcol 0.0.1"),
    ],
)
def test_an_unfit_worker_is_named_before_the_run(client, tmp_path, fault, complaint):
    worker = named(client, "plain")
    state = "sys.modules['hcol'], hcol.__version__"
    on_worker = partial(client.run, lambda code: exec(code, {}), workers=[worker])
    on_worker(f"import os, sys, hcol; sys.saved = hcol, ({state}); {fault}")
    try:
        with pytest.raises(HcolError, match=f"worker {worker} {complaint}"):
            hcol.skim(Leading(), toy_file(tmp_path), tmp_path / "out", client=client)
    finally:
        on_worker(f"import os, sys; hcol, ({state}) = sys.saved")


def test_workers_with_older_code_are_named(client, tmp_path, monkeypatch):
    source = tmp_path / "my_analysis.py"
    source.write_text("def count(events): return len(events)")
    monkeypatch.syspath_prepend(tmp_path)
    module, path = importlib.import_module("my_analysis"), toy_file(tmp_path)
    client.run(lambda: sys.path.append(str(tmp_path)))
    assert hcol.run(module.count, path, client=client, chunk_size=10).output == 200
    source.write_text("def count(events): return 2 * len(events)")
    with pytest.raises(HcolError, match="other code in the module my_analysis"):
        hcol.run(importlib.reload(module).count, path, client=client, chunk_size=10)
    del sys.modules["my_analysis"]


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ("def cut(): return 20", "def cut(): return 50", "cut"),
        ("class D: pt = 20\ncut = lambda: D.pt", "class D: pt = 50\ncut = lambda: D.pt", "D"),
        ("if 1: J = int('20')\ncut = lambda: J", "if 1: J = int('50')\ncut = lambda: J", "J"),
        ("PT = 20\ndef cut(): return PT", "PT = 50\ndef cut(): return PT", "PT"),
        (
            "C = dict(pt=20)\ndef cut(): return C['pt']",
            "C = dict(pt=5)\ndef cut(): return C['pt']",
            "C",
        ),
    ],
)
def test_a_helper_that_a_worker_imported_before_an_edit_is_named(
    client, tmp_path, monkeypatch, before, after, named
):
    name = f"helper_{named}"
    # As if this process had started after the workers.
    monkeypatch.setattr(shipping, "process_start", time.time)
    (tmp_path / f"{name}.py").write_text(before)
    client.run(lambda: sys.path.append(str(tmp_path)) or bool(importlib.import_module(name)))
    (tmp_path / f"{name}.py").write_text(after + "\n")
    monkeypatch.syspath_prepend(tmp_path)
    cut = importlib.import_module(name).cut
    try:
        with pytest.raises(HcolError, match=rf"worker .* \({name}\.{named} differs\)"):
            hcol.run(lambda events: cut(), toy_file(tmp_path), client=client)
    finally:
        del sys.modules[name]


def test_a_modules_caches_and_counters_are_no_difference(client, tmp_path, monkeypatch):
    (tmp_path / "caching.py").write_text(
        "import os\n"
        "MODELS, CALLS, TOTAL = {}, {'n': 0}, 0\n"
        "MACHINE = os.getpid() + 1\n"
        "class Cuts: pt = 20\n"
        "def count(events):\n"
        "    global TOTAL\n"
        "    TOTAL += bool(MACHINE)\n"
        "    CALLS['n'] += 1\n"
        "    return MODELS.setdefault(TOTAL, len(events))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    client.run(lambda: sys.path.append(str(tmp_path)))
    count, path = importlib.import_module("caching").count, toy_file(tmp_path)
    for where in (None, client, client):
        assert hcol.run(count, path, client=where, chunk_size=50).output == 200
    # Other code uses other names of the same module.
    cuts = sys.modules["caching"].Cuts
    assert hcol.run(lambda events: cuts.pt, path, client=client).output == 20


def test_a_worker_that_joins_late_is_checked_too(start, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(waiting, "NOTICE_SECONDS", 0.2)
    (elsewhere := tmp_path / "node").mkdir()
    (elsewhere / "hcol.py").write_text("raise ModuleNotFoundError('hcol')")
    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 0}
    with LocalCluster(**options) as empty, connect(0, empty.scheduler_address) as client:

        def join():
            wait_for(lambda: "waiting for a worker to join" in caplog.text)
            start_worker(start, empty.scheduler_address, cwd=elsewhere)

        threading.Thread(target=join).start()
        with pytest.raises(HcolError, match=r"worker tcp://.* lacks hcol"):
            hcol.skim(Leading(), toy_file(tmp_path), tmp_path / "out", client=client)
    assert not (tmp_path / "out/summary.json").exists()


def test_a_frozen_worker_is_dropped_and_a_busy_one_is_not(monkeypatch, caplog):
    def work(number):
        if number == 3:
            deadline = time.monotonic() + 3
            while time.monotonic() < deadline:
                sum(range(10**8))  # No other thread, the heartbeat's included, runs meanwhile.
        return number

    def freeze(done, total):
        if done == 1:
            os.kill(frozen, signal.SIGSTOP)

    monkeypatch.setattr(waiting, "FROZEN_SECONDS", 2.0)
    with connect(1) as client:
        (frozen,) = client.run(os.getpid).values()
        assert map_tasks(work, range(9), client=client, progress=freeze) == list(range(9))
    assert caplog.text.count("has frozen") == 1


def test_a_killed_worker_changes_nothing(client, start, address, tmp_path):
    doomed, log = start_worker(start, address), tmp_path / "log"
    client.wait_for_workers(3, timeout=120)
    client.run(importlib.import_module, "hcol.engine.job", on_error="ignore")

    def kill(done, total):
        if sum(process == str(doomed.pid) for process, *_ in logged(log)) > 5:
            doomed.kill()

    files = [toy_file(tmp_path, seed) for seed in range(4)]
    options = {"client": client, "chunk_size": 10, "progress": kill}
    result = hcol.skim(Leading(log=log, seconds=0.02), files, tmp_path / "out", **options)
    assert doomed.wait(timeout=10) == -signal.SIGKILL
    assert_matches(result.output["input"], expected(0, 1, 2, 3))
    stored = pq.read_table(open_skim(tmp_path / "out").fileset()["input"])
    assert stored["event"].to_pylist() == expected(0, 1, 2, 3)["selected"]
    assert len(logged(log)) <= result.account.chunks + 1


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_client_resumes_where_it_was(client, start, address, tmp_path, blow):
    files = [toy_file(tmp_path, seed) for seed in range(4)]
    log, out, before = tmp_path / "log", tmp_path / "out", left_over(client)
    script = f"""
import signal, hcol
from hcol.engine.cluster.connecting import connect
from tests.engine.toys import Leading
signal.signal(signal.SIGINT, signal.default_int_handler)
with connect(0, {address!r}) as client:
    processor = Leading(20.0, {str(log)!r}, 0.03)
    hcol.skim(processor, {files}, {str(out)!r}, client=client, chunk_size=10)
"""
    first = start("-c", script)
    wait_for(lambda: len(logged(log)) >= 10)
    first.send_signal(blow)
    first.wait(timeout=60)
    assert [path.name for path in out.glob("[!.]*")] == []
    wait_for(
        lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.executing)).values())
    )

    finished = len(logged(log))
    result = hcol.skim(Leading(20.0, str(log), 0.03), files, out, client=client, chunk_size=10)
    assert_matches(result.output["input"], expected(0, 1, 2, 3))
    assert result.account.chunks_reused == finished < result.account.chunks == len(logged(log))
    wait_for(lambda: left_over(client) == before)


def test_an_address_where_nothing_answers_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InputError, match=address), connect(2, address):
            pass


def test_a_local_cluster_stays_on_loopback_and_gives_each_gpu_one_owner(monkeypatch):
    monkeypatch.setattr("hcol.kernels.device.require_device", lambda device: None)
    monkeypatch.setattr(cluster, "_visible_gpus", lambda: ["3"])
    before = dict(os.environ)
    with connect(2, None, "cuda") as client:
        assert dict(os.environ) == before
        monkeypatch.setenv("SET_INSIDE", "1")
        before |= {"SET_INSIDE": "1"}
        visible = client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
        workers = client.scheduler_info(n_workers=-1)["workers"]
        owned = {(visible[key], str(w["resources"]), w["nthreads"]) for key, w in workers.items()}
        assert owned == {("3", "{'GPU': 1}", 1), ("", "{}", 1)}
        processes = [psutil.Process(pid) for pid in (None, *client.run(os.getpid).values())]
        sockets = [one for process in processes for one in process.net_connections()]
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
        processes[1].send_signal(signal.SIGINT)
        assert set(client.run(os.getpid).values()) == {process.pid for process in processes[1:]}
        client.retire_workers([key for key in workers if visible[key]])
        with pytest.raises(HcolError, match="no worker owns a GPU"):
            map_tasks(abs, [1], client=client, device="cuda")
    assert dict(os.environ) == before
    with suppress(psutil.NoSuchProcess):
        assert processes[1].status() == psutil.STATUS_ZOMBIE
    with connect(0) as client:
        assert client is None
