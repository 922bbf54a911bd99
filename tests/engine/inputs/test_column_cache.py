import os
import signal
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from coffea.nanoevents import BaseSchema
from dask import config
from distributed import Client, LocalCluster

import hcol
from hcol.columns import ColumnCache
from hcol.columns.io import cached_sources
from hcol.errors import InputError
from tests.engine.toys import (
    Leading,
    assert_matches,
    damage_last_basket,
    expected,
    toy_branches,
    toy_file,
    write_tree,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore:Found duplicate", "ignore:Skipping"
)


@contextmanager
def nothing_opened():
    def refuse(path, tree):
        raise AssertionError(f"{path} was opened")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cached_sources, "open_source", refuse)
        yield


def above(cut, events):
    return ak.flatten(events.Muon_pt[events.Muon_pt > cut]).tolist()


def reference(cut, seed=0):
    return above(cut, ak.Array({"Muon_pt": toy_branches(200, seed)["Muon"].pt}))


def written(kind, folder):
    branches = toy_branches(200)
    columns = {"event": branches["event"], "Muon_pt": branches["Muon"].pt}
    if kind == "TTree":
        return toy_file(folder)
    if kind == "Parquet":
        ak.to_parquet(ak.Array(columns), folder / "a.parquet", extensionarray=False)
        return folder / "a.parquet"
    with uproot.recreate(folder / "a.root") as file:
        file.mkrntuple("Events", ak.Array(columns))
    return folder / "a.root"


@pytest.mark.parametrize("kind", ["TTree", "RNTuple", "Parquet"])
def test_a_rerun_with_another_cut_and_other_chunks_opens_nothing(tmp_path, kind):
    run = partial(hcol.run, fileset=written(kind, tmp_path), schema=BaseSchema)
    first = run(partial(above, 20), chunk_size=70, cache=tmp_path / "cache")
    assert first.output == reference(20)
    with nothing_opened():
        for size in (70, 13, 150, None):
            again = run(partial(above, 35), chunk_size=size, cache=tmp_path / "cache")
            assert again.output == reference(35)


def test_a_column_processor_gets_the_same_account_from_the_cache(tmp_path):
    path = write_tree(tmp_path / "a.root", toy_branches(200), runs=(0.1 + 0.2, 2**40 + 1))
    plain = hcol.run(Leading(30.0), {"a": [path]}, chunk_size=60)
    hcol.run(Leading(), {"a": [path]}, chunk_size=60, cache=tmp_path / "cache")
    with nothing_opened():
        again = hcol.run(Leading(30.0), {"a": [path]}, chunk_size=60, cache=tmp_path / "cache")
    assert_matches(again.output["a"], expected(0, cut=30.0))
    assert again.account == plain.account


@pytest.mark.parametrize(
    ("name", "tree", "step"),
    [
        ("nanoaod/nano_dy.root", "Events", 40),
        ("ntuples/uproot-issue-513.root", "TrkAnaNeg/trkana", 3),
        ("edm4hep/p8_ee_WW_ecm240_edm4hep.root", "events", 15),
    ],
)
def test_real_branches_of_any_shape_are_kept(data, tmp_path, name, tree, step):
    def contents(events):
        return [(str(events[f].type), repr(events[f].tolist())) for f in events.fields[::step]]

    run = partial(hcol.run, contents, data / name, tree=tree, schema=BaseSchema)
    plain = run().output
    assert run(cache=tmp_path).output == plain
    with nothing_opened():
        assert run(cache=tmp_path).output == plain


def test_a_new_column_is_read_and_a_damaged_entry_is_read_again(tmp_path):
    run = partial(hcol.run, fileset=toy_file(tmp_path), schema=BaseSchema, cache=tmp_path / "c")
    assert run(lambda events: events.event.tolist()).output == list(range(200))
    assert run(partial(above, 20), chunk_size=100).output == reference(20)
    for path in sorted((tmp_path / "c").rglob("*.hcol-cache")):
        path.write_bytes(path.read_bytes()[:-3] + b"\xff\xfe\xfd")
        assert run(partial(above, 20), chunk_size=100).output == reference(20)
    with nothing_opened():
        assert run(partial(above, 20), chunk_size=100).output == reference(20)


def test_a_file_changed_under_the_same_size_time_and_uuid_is_read_again(tmp_path):
    path, old, new = tmp_path / "a.root", np.array([1.5], ">f8"), np.array([2.5], ">f8")
    with uproot.recreate(path, compression=None) as file:
        file.mktree("Events", {"x": old.astype(float)})
    run = partial(hcol.run, lambda e: e.x.tolist(), path, schema=BaseSchema, cache=tmp_path / "c")
    assert run().output == [1.5]
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(old.tobytes(), new.tobytes()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run().output == [2.5]
    path.unlink()
    with pytest.raises(InputError, match="no such file"):
        run()


def test_two_trees_of_a_file_are_kept_apart(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("up", {"x": np.array([1])})
        file.mktree("down", {"x": np.array([2])})
    options = {"schema": BaseSchema, "cache": tmp_path / "cache"}
    for tree, x in [("up", 1), ("down", 2)] * 2:
        found = hcol.run(lambda e: e.x.tolist(), tmp_path / "a.root", tree=tree, **options)
        assert found.output == [x]


def test_a_damaged_file_is_lost_in_every_run_even_if_the_processor_hides_it(tmp_path):
    def forgiving(events):
        try:
            return above(20, events)
        except Exception:
            return []

    paths = [toy_file(tmp_path, seed) for seed in range(2)]
    damage_last_basket(paths[0])
    options = {"schema": BaseSchema, "skip_bad_files": True, "cache": tmp_path / "cache"}
    for _ in range(2):
        assert hcol.run(forgiving, paths, chunk_size=50, **options).output == reference(20, 1)


def test_a_cache_too_small_for_anything_changes_no_result(tmp_path):
    cache = ColumnCache(tmp_path / "cache", max_gb=1e-6)
    found = hcol.run(partial(above, 20), toy_file(tmp_path), schema=BaseSchema, cache=cache)
    assert found.output == reference(20)
    assert not list(tmp_path.rglob("*.hcol-cache"))


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            first, last = self.headers.get("Range", "bytes=0-")[6:].split("-")
            body = httpd.content[int(first) : int(last) + 1 if last else None]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(body)))
            if httpd.tag:
                self.send_header("ETag", httpd.tag)
            self.end_headers()
            return body

        def do_GET(self):
            httpd.reads += 1
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.reads = 0
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        httpd.shutdown()


def test_a_url_is_reused_by_its_tag_and_its_token_is_never_stored(tmp_path, server):
    url = f"http://127.0.0.1:{server.server_port}/a.root?token=sesame"
    run = partial(hcol.run, partial(above, 20), url, schema=BaseSchema, cache=tmp_path / "cache")
    for seed, tag in enumerate(["first", "second", None]):
        server.content, server.tag = Path(toy_file(tmp_path, seed)).read_bytes(), tag
        assert run().output == reference(20, seed)
        server.reads = 0
        assert run().output == reference(20, seed)
        assert (server.reads == 0) == bool(tag)
    for path in (tmp_path / "cache").rglob("*"):
        assert "sesame" not in str(path)
        assert path.is_dir() or b"sesame" not in path.read_bytes()


def test_chunks_go_back_to_the_worker_that_holds_them(tmp_path):
    def where(events):
        ak.sum(events.Muon_pt)
        time.sleep(0.1 * (os.getpid() == slow))
        return [(events.metadata["filename"], events.metadata["entrystart"], os.getpid())]

    def entries():
        return sorted(tmp_path.rglob("*.hcol-cache"))

    def give_own_disk():
        os.environ["HCOL_SCRATCH"] = str(tmp_path / f"disk{os.getpid()}")

    paths = [toy_file(tmp_path, seed) for seed in range(6)]
    options = {"schema": BaseSchema, "chunk_size": 50, "cache": "$HCOL_SCRATCH/columns"}
    shape = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        config.set({"distributed.scheduler.work-stealing-interval": "20ms"}),
        LocalCluster(**shape, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        client.run(give_own_disk)
        slow = None
        first, stored = hcol.run(where, paths, client=client, **options).output, entries()
        assert len({process for *_, process in first}) == 2
        # The other worker now runs out of work, and must still leave these chunks alone.
        slow = first[0][-1]
        again = hcol.run(where, paths[::-1], client=client, **options).output
        assert (sorted(again), entries()) == (sorted(first), stored)

        def kill_the_holder(done, count):
            if 0 < done < count and not killed:
                killed.append(os.kill(slow, signal.SIGKILL))

        killed = []
        last = hcol.run(where, paths, client=client, progress=kill_the_holder, **options).output
        assert killed
        assert [chunk[:2] for chunk in last] == [chunk[:2] for chunk in first]
