import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from hypothesis import given, strategies as st

import hcol
from hcol.columns.branches import Origin
from hcol.columns.io import locations
from hcol.columns.io.locations import ReadError
from hcol.columns.io.root import _object_bits
from hcol.columns.io.sources import FileBranches, open_source
from hcol.columns.nanoevents import branches_of
from hcol.errors import InputError
from tests.engine.toys import Leading, assert_matches, expected, toy_branches, toy_file, write_tree

EVENTS, BLOCK = 100, 16
TOY = toy_branches(EVENTS)
COLUMNS = {"event": TOY["event"], "Muon_pt": TOY["Muon"].pt, "Muon_tight": TOY["Muon"].tight}


def branches(source, start=0, stop=None):
    origin = Origin("toys", source.path, source.file_id)
    return FileBranches(source, origin, start, source.num_entries if stop is None else stop)


@pytest.fixture(scope="module", params=["TTree", "RNTuple", "Parquet"])
def source(request, tmp_path_factory):
    # The format is told by the content, and the name is as awkward as users' are.
    path = tmp_path_factory.mktemp("source") / "év ents [1]: 50%#?.dat"
    plain = path.with_name("plain")
    records = ak.Array(COLUMNS)
    if request.param == "TTree":
        write_tree(plain, TOY, BLOCK)
    elif request.param == "Parquet":
        ak.to_parquet(records, plain, row_group_size=BLOCK)
    else:
        with uproot.recreate(plain) as file:
            file.mkrntuple("Events", records[:BLOCK])
            for start in range(BLOCK, EVENTS, BLOCK):
                file["Events"].extend(ak.to_packed(records[start : start + BLOCK]))
    with open_source(str(plain.rename(path))) as opened:
        assert opened.format == request.param
        assert opened.edges("Muon_pt").tolist() == [*range(0, EVENTS, BLOCK), EVENTS]
        yield opened


@given(st.lists(st.integers(0, EVENTS), min_size=2, max_size=2).map(sorted))
def test_any_range_reads_what_was_written(source, span):
    chunk = branches(source, *span)
    assert chunk.entries().tolist() == list(range(*span))
    assert chunk.flat("event").tolist() == TOY["event"][slice(*span)].tolist()
    for name in ("Muon_pt", "Muon_tight"):
        offsets, values = chunk.jagged(name)
        assert (offsets.dtype, offsets[0], offsets[-1]) == (np.int64, 0, len(values))
        assert values.dtype.isnative
        assert chunk.array(name).tolist() == COLUMNS[name][slice(*span)].tolist()


def test_a_branch_of_the_wrong_shape_or_name_is_named(source):
    with pytest.raises(InputError, match=r"Muon_pt should hold one number .* var \* float32"):
        branches(source).flat("Muon_pt")
    with pytest.raises(InputError, match="event should hold a list"):
        branches(source).jagged("event")
    with pytest.raises(InputError, match="has no branch Jet_pt"):
        branches(source).array("Jet_pt")


def test_a_copy_keeps_its_identity_and_half_of_one_is_unreadable(source, tmp_path):
    with open_source(shutil.copy(source.path, str(tmp_path / "copy"))) as copy:
        assert copy.file_id == source.file_id
    content = Path(source.path).read_bytes()
    (tmp_path / "half").write_bytes(content[: len(content) // 2])
    with pytest.raises(ReadError, match="half cannot be read"):
        open_source(str(tmp_path / "half"))


def test_missing_values_are_never_read_as_numbers(tmp_path):
    pq.write_table(pa.table({"x": [1.0, None], "y": [[1.0], None]}), tmp_path / "a.parquet")
    with open_source(str(tmp_path / "a.parquet")) as source:
        assert branches(source).array("y").tolist() == [[1.0], None]
        with pytest.raises(InputError, match=r"\?float64"):
            branches(source).flat("x")


def test_the_tree_is_found_or_asked_for(tmp_path):
    path = str(tmp_path / "a.root")
    with uproot.recreate(path) as file:
        for name in ("one", "folder/two"):
            file.mktree(name, {"x": "f4"})
    with open_source(path, "folder/two") as source:
        assert list(source.names) == ["x"]
    with pytest.raises(InputError, match=r"several trees \(one, folder/two\)"):
        open_source(path)
    with pytest.raises(InputError, match="no tree 'Events'; it has one"):
        open_source(path, "Events")


@pytest.mark.parametrize(
    "name", ["nanoaod/nano_dy.root", "nanoaod/nano_tt_v12.root", "delphes/pp_eflow.root"]
)
def test_real_trees_read_as_uproot_reads_them(data, name):
    with open_source(str(data / name)) as source, uproot.open(data / name) as file:
        tree, chunk = file[source.tree], branches(source, 3, 9)
        assert list(source.names) == list(dict.fromkeys(tree.keys(full_paths=False)))
        assert all(path in source.names for path in tree.keys())  # noqa: SIM118
        # Backwards, so that each branch is parsed before those that it refers to.
        names = [n for n in source.names if not tree[n].branches and "fBits" not in n][::-13]
        for branch in names:
            reference = tree[branch].array(entry_start=3, entry_stop=9)
            assert ak.array_equal(chunk.array(branch), reference, equal_nan=True), branch


def test_members_of_one_name_are_told_apart_by_their_paths(data):
    path, name = str(data / "ntuples/uproot-issue-513.root"), "TrkAnaNeg/trkana"
    with open_source(path, name) as source, uproot.open({path: name}) as tree:
        chunk = branches(source, 3, 9)
        for branch in ("demcent/_time", "demcxit/_time", "demcmid", "crvinfo", "crvinfo._x"):
            assert chunk.array(branch).tolist() == tree[branch].array()[3:9].tolist()
        with pytest.raises(InputError, match="whole path, one of demcent/_time, demcmid/_time"):
            chunk.flat("_time")


def test_records_too_keep_members_of_one_name_apart():
    chunk = branches_of(ak.Array({"first/time": [1], "last/time": [2], "last/pt": [3]}))
    assert [chunk.flat(name)[0] for name in ("first/time", "last/time", "pt")] == [1, 2, 3]
    with pytest.raises(InputError, match="one of first/time, last/time"):
        chunk.flat("time")


@given(st.lists(st.lists(st.sampled_from([0, 0x10, 0x3000018, 0x100008]), max_size=4), max_size=4))
def test_the_bits_of_referenced_objects_are_read_in_any_mixture(events):
    stored = [b"".join(v.to_bytes(4) + b"\0\x10" * bool(v & 0x10) for v in row) for row in events]
    basket = SimpleNamespace(
        data=np.frombuffer(b"".join(stored), np.uint8),
        byte_offsets=np.cumsum([0, *map(len, stored)]),
    )
    marks, values, _ = _object_bits(basket, in_lists=True)
    assert [values[start:stop].tolist() for start, stop in pairwise(marks)] == events


def test_delphes_has_one_fbits_for_each_object(data):
    with open_source(str(data / "delphes/cms_ggH_mumu.root")) as source:
        for kind in ("Muon", "EFlowTrack", "Jet"):
            bits, pt = (branches(source).array(f"{kind}.{name}") for name in ("fBits", "PT"))
            assert ak.num(bits).tolist() == ak.num(pt).tolist()
            assert len(set(ak.flatten(bits).tolist())) == 1


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `tmp_path` on loopback, and fails the requests whose numbers are in `failing`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            file = tmp_path / self.path.lstrip("/").partition("?")[0]
            if httpd.requests in httpd.failing or not file.exists():
                return self.send_error(503 if file.exists() else 404)
            content = file.read_bytes()
            if not httpd.has_ranges:
                del self.headers["Range"]
            span = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
            start, stop = int(span[0]), min(int(span[1] or len(content)) + 1, len(content))
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(stop - start))
            self.end_headers()
            return self.command == "GET" and self.wfile.write(content[start:stop])

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    monkeypatch.setattr(locations, "RETRY_DELAYS", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.requests, httpd.failing, httpd.has_ranges = 0, (), True
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        httpd.shutdown()


def test_a_server_that_fails_now_and_then_costs_nothing(server, tmp_path):
    toy_file(tmp_path)
    url = f"{server.url}/toy0.root"
    assert_matches(hcol.run(Leading(), url, chunk_size=100).output["input"], expected(0))
    for failing in range(1, server.requests + 1):
        server.requests, server.failing = 0, (failing, failing + 1)
        assert_matches(hcol.run(Leading(), url, chunk_size=100).output["input"], expected(0))


def test_a_server_without_ranges_is_named_as_the_cause(server, tmp_path):
    toy_file(tmp_path, events=60_000, basket=20_000)
    server.has_ranges = False
    with pytest.raises(InputError, match=r"toy0\.root cannot be read: .*[Rr]ange"):
        hcol.run(Leading(), f"{server.url}/toy0.root")


def test_no_part_of_a_token_with_a_space_is_stored_or_shown(server, tmp_path):
    toy_file(tmp_path)
    query, out = "?authz=Bearer SECRET1 SECRET2", tmp_path / "out"
    files = [f"{server.url}/{name}.root{query}" for name in ("toy0", "absent")]
    result = hcol.skim(Leading(), files, out, skip_bad_files=True)
    assert result.account.events_read == 200
    stored = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert b"SECRET" not in stored + f"{result} {result.account.to_json()}".encode()
    with pytest.raises(InputError) as caught:
        hcol.run(Leading(), files)
    assert "SECRET" not in str(caught.value)


def test_a_server_that_stays_down_or_lacks_the_file_is_reported(server, tmp_path):
    toy_file(tmp_path)
    with pytest.raises(InputError, match=r"absent\.root cannot be read: there is no such file"):
        hcol.run(Leading(), f"{server.url}/absent.root")
    server.failing = range(10**6)
    with pytest.raises(InputError, match=r"toy0\.root cannot be read: 503"):
        hcol.run(Leading(), f"{server.url}/toy0.root")


@pytest.mark.parametrize("compression", [uproot.ZLIB(1), uproot.LZMA(1)], ids=str)
def test_a_flipped_bit_in_a_basket_is_never_read_as_another_number(tmp_path, compression):
    values = np.random.default_rng(0).normal(size=200).astype(np.float16).astype(np.float32)
    path = tmp_path / "events.root"
    with uproot.recreate(path, compression=compression) as file:
        file.mktree("Events", {"x": values.dtype}).extend({"x": values})
    with uproot.open(path) as file:
        key = file["Events/x"].basket_key(0)
    content, refused = path.read_bytes(), 0
    positions = range(key.data_cursor.index, key.data_cursor.index + key.data_compressed_bytes, 11)
    for position in positions:
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            with open_source(str(path)) as source:
                np.testing.assert_array_equal(branches(source).flat("x"), values)
        except ReadError:
            refused += 1
    assert refused > 0.9 * len(positions)
    path.write_bytes(content)
    with open_source(str(path)) as source:
        np.testing.assert_array_equal(branches(source).flat("x"), values)
