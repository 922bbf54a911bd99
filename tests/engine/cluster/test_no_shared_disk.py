"""Workers that see none of the client's files.

Each process has its own working folder, so that `/proc/self/cwd` names another place on each.
"""

import importlib
import io
import os
import shutil
import sys
import time
import zipfile
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import hcol
from hcol import borrowing, files
from hcol.engine.cluster import connect
from hcol.engine.cluster.modules import INSTALL
from hcol.engine.skims import joining, open_skim
from hcol.engine.tasks import map_tasks
from hcol.learn.model_files import save_network
from tests.engine.cluster.processes import start_worker
from tests.engine.toys import Leading, assert_matches, expected, logged, toy_file

HERE = Path("/proc/self/cwd")


@pytest.fixture(scope="module")
def client(start, address, tmp_path_factory):
    for _ in range(2):
        start_worker(start, address, cwd=tmp_path_factory.mktemp("node"))
    with connect(0, address) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.fixture(autouse=True)
def nothing_is_left_on_the_workers(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield

    def left(dask_worker):
        scratch = Path(dask_worker.local_directory).glob("hcol-*")
        return [*HERE.iterdir(), *(path for path in scratch if path.name != "hcol-modules")]

    assert not any(client.run(left).values())


@pytest.mark.parametrize("format", ["parquet", "root"])
def test_input_goes_out_and_a_skim_comes_back_and_resumes(client, tmp_path, format):
    inputs = [toy_file(HERE, seed) for seed in range(2)]
    processor = Leading(log=tmp_path / "log")
    options = {"client": client, "chunk_size": 100, "format": format}
    result = hcol.skim(processor, inputs, HERE / "out", **options)
    assert_matches(result.output["input"], expected(0, 1))
    parts = open_skim(tmp_path / "out").fileset()["input"]
    again = hcol.run(Leading(), open_skim(HERE / "out").fileset(), client=client)
    assert again.output["input"]["selected"] == expected(0, 1)["selected"]

    Path(parts[0]).write_bytes(b"damaged")
    done = len(logged(processor.log))
    hcol.skim(processor, inputs, HERE / "out", **options)
    assert open_skim(tmp_path / "out").fileset()["input"] == parts
    assert done == 4 < len(logged(processor.log)) <= 8


def test_parts_are_joined_and_taken_apart_there(client, tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "FEW_PARTS", 3)
    path, processor = toy_file(HERE), Leading(log=tmp_path / "log")
    for _ in range(2):
        hcol.skim(processor, path, HERE / "out", client=client, chunk_size=20)
        (part,) = open_skim(tmp_path / "out").fileset()["input"]
        assert pq.read_table(part)["event"].to_pylist() == expected(0)["selected"]
    assert len(logged(processor.log)) == 10


def test_a_file_that_nobody_has_is_named(client):
    with pytest.raises(hcol.HcolError, match=r"(?s)absent\.root.*no such file"):
        hcol.run(Leading(), [toy_file(HERE), str(HERE / "absent.root")], client=client)


def test_large_files_travel_in_blocks_both_ways(client, tmp_path):
    content = np.random.default_rng(0).bytes(2 * borrowing.BLOCK_BYTES + 5)
    (HERE / "in.bin").write_bytes(content)
    (out := HERE / "out").mkdir()

    def reverse(size):
        with files.atomic_path(out / "deep" / f"{size}.bin") as temporary:
            temporary.write_bytes(files.at_hand(HERE / "in.bin").read_bytes()[:size][::-1])
        return files.sha256_of(out / "deep" / f"{size}.bin")

    sizes = [0, borrowing.BLOCK_BYTES, len(content)]
    digests = map_tasks(reverse, sizes, client=client, folder=out)
    for size, digest in zip(sizes, digests, strict=True):
        assert (out / "deep" / f"{size}.bin").read_bytes() == content[:size][::-1]
        assert digest == files.sha256_of(out / "deep" / f"{size}.bin")
    assert len(list((tmp_path / "out").rglob("*.*"))) == 3


def test_a_task_that_writes_to_the_workers_own_disk_fails(client):
    (out := HERE / "out").mkdir()

    def careless(name):
        out.mkdir()
        (out / name).write_text("lost")

    with pytest.raises(hcol.HcolError, match=r"a\.txt would be lost.*atomic_path"):
        map_tasks(careless, ["a.txt"], client=client, folder=out)
    client.run(lambda: shutil.rmtree(out, ignore_errors=True))


def test_a_model_follows_its_scorer(client, monkeypatch):
    monkeypatch.setattr(Path, "resolve", lambda path: path)
    torch.manual_seed(0)
    save_network(hcol.ParticleNet.lite(1, 2), HERE / "tagger.safetensors")
    scorer = hcol.Scorer(HERE / "tagger.safetensors")
    jets = ak.Array([[[0.0], [1.0]], [[2.0], [0.5], [3.0]]])
    (scores,) = map_tasks(lambda given: scorer(given, given), [jets], client=client)
    np.testing.assert_allclose(scores, scorer(jets, jets), rtol=1e-5)


def test_the_users_package_travels_with_its_tables_and_follows_edits(client, tmp_path, monkeypatch):
    (package := tmp_path / "code/travelling").mkdir(parents=True)
    (package / "__init__.py").write_text("")
    (package / "factor.txt").write_text("2")
    (package / "counting.py").write_text(
        "from pathlib import Path\n"
        "import loose_helper\n"
        "class Count:\n"
        "    def __init__(self, n): self.n = n\n"
        "    def __add__(self, other): return Count(self.n + other.n)\n"
        "def count(events):\n"
        "    factor = int(Path(__file__).with_name('factor.txt').read_text())\n"
        "    return Count(factor * loose_helper.size(events))\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "code")
    path = toy_file(HERE)
    for text, total in [("len(events)", 400), ("10 * len(events)", 4000)]:
        (tmp_path / "code/loose_helper.py").write_text(f"def size(events): return {text}")
        importlib.invalidate_caches()
        count = importlib.import_module("travelling.counting").count
        try:
            assert hcol.run(count, path, client=client, chunk_size=10).output.n == total
        finally:
            for name in ("travelling", "travelling.counting", "loose_helper"):
                del sys.modules[name]


def test_a_worker_that_shares_the_folder_writes_there_itself(client, start, address, tmp_path):
    near = start_worker(start, address, cwd=tmp_path)
    client.wait_for_workers(3, timeout=120)
    (out := HERE / "out").mkdir()

    def write(number):
        time.sleep(0.05)
        with files.atomic_path(out / f"{number}.parquet") as temporary:
            pq.write_table(ak.to_arrow_table(ak.Array({"n": [number]})), temporary)
        return os.getpid(), temporary.parent == out

    writers = set(map_tasks(write, range(24), client=client, folder=out))
    client.retire_workers([key for key, pid in client.run(os.getpid).items() if pid == near.pid])
    assert (near.pid, True) in writers and {
        direct for pid, direct in writers if pid != near.pid
    } == {False}
    assert sorted(pq.read_table(out)["n"].to_pylist()) == list(range(24))


@pytest.mark.parametrize("cache", [False, True])
def test_a_workers_other_file_of_the_same_name_is_not_read(client, tmp_path, cache):
    path, table = toy_file(HERE), HERE / "factor.txt"
    table.write_text("2")
    (stale := tmp_path / "stale").mkdir()
    shutil.move(toy_file(stale, 1), stale / "toy0.root")
    (stale / "factor.txt").write_text("3")
    (stale / "theirs.txt").write_text("5")
    client.run(shutil.copytree, stale, HERE, dirs_exist_ok=True)
    try:
        result = hcol.run(Leading(), path, client=client, cache=tmp_path / "c" if cache else None)
        names = [table, "factor.txt", HERE / "theirs.txt"]
        read = map_tasks(lambda name: files.at_hand(name).read_text(), names, client=client)
    finally:
        client.run(lambda: [file.unlink() for file in list(HERE.iterdir())])
    assert_matches(result.output["input"], expected(0))
    assert read == ["2", "2", "5"]


def test_a_shared_input_costs_no_request(client, tmp_path):
    before = set(client.get_events())
    hcol.run(Leading(), toy_file(tmp_path), client=client, chunk_size=50)
    assert not [topic for topic in set(client.get_events()) - before if "hcol/" in topic]


def test_a_lent_file_that_changes_under_its_reader_is_refused(client, tmp_path):
    (HERE / "in.bin").write_bytes(b"one")

    def read_twice(path):
        read = borrowing.borrower_of(path).reader(path)
        assert read([(0, 3)]) == [b"one"]
        (tmp_path / "in.bin").write_bytes(b"other")
        return read([(0, 3)])

    with pytest.raises(hcol.HcolError, match="replaced during the run"):
        map_tasks(read_twice, [HERE / "in.bin"], client=client)


def test_copies_from_the_runs_folder_do_not_pile_up(client):
    (out := HERE / "out").mkdir()
    for number in range(12):
        (out / f"{number}.bin").write_bytes(bytes([number] * 100))

    def read(number):
        copy = files.at_hand(out / f"{number}.bin")
        return copy.read_bytes()[0], len(list(copy.parent.iterdir()))

    def keep(size):
        importlib.import_module("hcol.borrowing").KEPT_BYTES = size

    client.run(keep, 200)
    try:
        found = map_tasks(read, [*range(12)] * 2, client=client, folder=out)
    finally:
        client.run(keep, borrowing.KEPT_BYTES)
    assert [value for value, _ in found] == [*range(12)] * 2
    assert max(count for _, count in found) <= 3


def test_another_runs_module_of_the_same_name_is_not_taken_for_ours(client, tmp_path, monkeypatch):
    (tmp_path / "our_cuts.py").write_text("CUT = 1")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("our_cuts")
    with zipfile.ZipFile(theirs := io.BytesIO(), "w") as archive:
        archive.writestr("our_cuts.py", "CUT = 2")

    def cut(_):
        import our_cuts

        return our_cuts.CUT

    def other_run_starts(done, total):
        if done == 4:
            packed = {"our_cuts": theirs.getvalue()}
            client.run(lambda dask_worker: INSTALL(packed, dask_worker.local_directory))

    try:
        with pytest.raises(hcol.HcolError, match="other code in the module our_cuts"):
            map_tasks(cut, range(40), client=client, progress=other_run_starts)
    finally:
        del sys.modules["our_cuts"]
