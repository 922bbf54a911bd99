"""One copy of each event of data, against a dict that remembers the first."""

import shutil
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hcol
from hcol.engine.processor import ColumnProcessor, Processed
from hcol.engine.skims import (
    duplicates as skim_duplicates,
    open_skim,
    publishing as skim_publishing,
)
from hcol.engine.skims.parts import Part, stage_part
from hcol.errors import InputError

NUMBERS = ["run", "luminosityBlock", "event"]


class Passing(ColumnProcessor):
    """Keeps the events with a positive `tag`, and has two rows of `jets` for each."""

    def fingerprint(self):
        return None

    def columns(self, available, origin):
        return list(available)

    def process_branches(self, branches, *, keep_rows=False):
        kept = branches.flat("tag") > 0
        events = {name: branches.flat(name)[kept] for name in branches.names}
        counts = {"all": len(kept), "tag": int(kept.sum())}
        cutflow = {cut: {"events": count, "weight": count} for cut, count in counts.items()}
        jets = {name: np.repeat(column, 2) for name, column in events.items()}
        return Processed({"cutflow": cutflow}, {"events": events, "jets": jets})


def save(path, rows, types=("u4", "u4", "u8"), without=None, **more):
    """From rows of (run, block, event, tag)."""
    columns = zip([*NUMBERS, "tag"], zip(*rows, strict=True), [*types, "i8"], strict=True)
    arrays = {name: np.array(values, kind) for name, values, kind in columns if name != without}
    pq.write_table(pa.table(arrays | more), path)
    return str(path)


def data(**datasets):
    return {name: {"files": own, "metadata": {"is_data": True}} for name, own in datasets.items()}


def tags(out, dataset, table="events"):
    """From the summary's parts, which must be all that a user finds in the folder."""
    parts = open_skim(out).fileset(table)[dataset]
    assert sorted(parts) == sorted(map(str, (out / table / dataset).iterdir()))
    return [tag for part in parts for tag in pq.ParquetFile(part).read()["tag"].to_pylist()]


@pytest.fixture
def overlap(tmp_path):
    """Two files that share the events 5 to 9. Their tags start at 100 and 200."""
    return [
        save(tmp_path / f"{tag}.parquet", [(1, 1, n, tag + n) for n in range(first, first + 10)])
        for first, tag in [(0, 100), (5, 200)]
    ]


@pytest.mark.parametrize("seed", range(8))
def test_the_first_selected_copy_of_each_event_is_kept(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(skim_duplicates, "BATCH_ROWS", [7, 40, 10**6][seed % 3])
    files, first, serial = {"b": [], "a": []}, {}, 0
    for dataset, paths in files.items():
        for index in range(2):
            rows = []
            for _ in range(rng.integers(1, 80)):
                serial += 1
                # As floats or in 32 bits, some of these event numbers would be equal.
                event = int(rng.choice([0, 2**32, 2**62])) + int(rng.integers(3))
                key = int(rng.choice([1, 1, 1, 2, 3, 400_000])), int(rng.integers(2)), event
                rows.append((*key, serial if rng.random() < 0.7 else -serial))
                if rows[-1][-1] > 0:
                    first.setdefault(key, (dataset, serial))
            types = [("u4", "u4", "u8"), ("i4", "i8", "i8")][index]
            paths.append(save(tmp_path / f"{dataset}{index}.parquet", rows, types))
    out, size = tmp_path / "skim", int(rng.integers(10, 60))
    hcol.skim(
        Passing(), data(a=files["a"], b=files["b"]), out, chunk_size=size, joined=[["b", "a"]]
    )
    summary = open_skim(out).summary
    for name, own in summary["datasets"].items():
        kept = [serial for dataset, serial in first.values() if dataset == name]
        assert tags(out, name) == kept
        assert own["duplicates_dropped"] == own["cutflow"]["tag"]["events"] - len(kept)
        assert [*own["cutflow"].values()][-1] == {"events": len(kept), "weight": len(kept)}
    assert [*summary["cutflow"].values()][-1]["events"] == summary["events_selected"] == len(first)


def test_other_tables_follow_their_events(tmp_path, overlap):
    hcol.skim(Passing(), data(a=overlap), tmp_path / "skim", distinct=True)
    kept = [*range(100, 110), *range(210, 215)]
    assert tags(tmp_path / "skim", "a", "jets") == np.repeat(kept, 2).tolist()


def test_datasets_that_are_not_joined_keep_what_they_share(tmp_path, overlap):
    hcol.skim(Passing(), data(a=overlap[:1], b=overlap[1:]), tmp_path / "skim", distinct=True)
    assert open_skim(tmp_path / "skim").summary["events_selected"] == 20
    with pytest.raises(InputError, match="must be lists of the datasets a, b"):
        hcol.skim(Passing(), data(a=overlap[:1], b=overlap[1:]), tmp_path, joined=["a", "b"])


def test_simulated_events_are_never_dropped(tmp_path, overlap):
    weighted = [
        save(tmp_path / f"mc{tag}.parquet", [(1, 1, 1, tag)] * 3, genWeight=np.ones(3))
        for tag in (1, 2)
    ]
    # A skim of simulation has no genWeight, and simulation may be called data in a closure test.
    fileset = {"skimmed": overlap, **data(pseudo=weighted)}
    hcol.skim(Passing(), fileset, tmp_path / "skim", joined=[list(fileset)])
    assert open_skim(tmp_path / "skim").summary["events_selected"] == 26


def test_reruns_bring_back_the_copies_that_become_the_first(tmp_path, overlap):
    out, (one, two) = tmp_path / "skim", overlap
    for files, kept, reused in [
        ([two], [*range(205, 215)], 0),
        ([one, two], [*range(100, 110), *range(210, 215)], 1),
        ([one, two], [*range(100, 110), *range(210, 215)], 2),
        ([two, one], [*range(205, 215), *range(100, 105)], 2),
        ([one], [*range(100, 110)], 1),
    ]:
        result = hcol.skim(Passing(), data(a=files), out, distinct=True)
        assert (tags(out, "a"), result.account.chunks_reused) == (kept, reused)
    assert len(list((out / ".hcol").iterdir())) == 1


def test_a_skim_interrupted_at_any_move_resumes(tmp_path, overlap, monkeypatch):
    hcol.skim(Passing(), data(a=overlap[::-1]), tmp_path / "before", distinct=True)
    staged_path, allowed = skim_publishing.staged_path, 0

    def interrupting(*arguments):
        if next(calls) == allowed:
            raise KeyboardInterrupt
        return staged_path(*arguments)

    while True:
        out, calls = shutil.copytree(tmp_path / "before", tmp_path / str(allowed)), iter(range(99))
        try:
            with monkeypatch.context() as patch:
                patch.setattr(skim_publishing, "staged_path", interrupting)
                hcol.skim(Passing(), data(a=overlap), out, distinct=True)
            break
        except KeyboardInterrupt:
            allowed += 1
        with pytest.raises(InputError, match="no complete skim"):
            open_skim(out)
        assert hcol.skim(Passing(), data(a=overlap), out, distinct=True).account.chunks_reused == 2
        assert tags(out, "a") == [*range(100, 110), *range(210, 215)]
    assert allowed > 8


@pytest.mark.parametrize("absent", NUMBERS)
def test_data_without_numbers_are_kept_whole_but_never_joined(tmp_path, overlap, absent):
    bare = save(tmp_path / "bare.parquet", [(1, 1, 1, 7), (1, 1, 1, 8)], without=absent)
    fileset, out = data(a=overlap[:1], b=[bare]), tmp_path / "skim"
    hcol.skim(Passing(), fileset, out, distinct=True)
    assert tags(out, "b") == [7, 8]
    with pytest.raises(InputError, match=rf"bare\.parquet has no branch {absent}"):
        hcol.skim(Passing(), fileset, out, joined=[["a", "b"]])


def test_numbers_that_floats_have_rounded_are_not_trusted(tmp_path):
    path = save(tmp_path / "a.parquet", [(1, 1, 2**30 + n, n) for n in (1, 2)], ("u4", "u4", "f4"))
    hcol.skim(Passing(), data(a=[path]), tmp_path / "skim", distinct=True)
    assert tags(tmp_path / "skim", "a") == [1, 2]


def test_placeholders_are_not_taken_for_duplicates(tmp_path):
    path = save(tmp_path / "zeros.parquet", [(0, 0, 0, tag) for tag in range(200)])
    with pytest.raises(InputError, match="placeholders"):
        hcol.skim(Passing(), data(a=[path]), tmp_path / "skim", distinct=True)


@pytest.mark.parametrize("runs", [1, 500])
def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch, runs):
    monkeypatch.setattr(skim_duplicates, "BATCH_ROWS", 10_000)

    def peak(count):
        parts = []
        for index in range(count):
            event = np.arange(5000) + 4000 * index
            columns = {"run": event % runs, "luminosityBlock": 0 * event, "event": event}
            rows, size, _ = stage_part(tmp_path, f"{index}.parquet", "events", columns, {})
            parts.append(Part("events", "a", f"{index}.parquet", rows, size, True))
        tracemalloc.start()
        try:
            thinned = skim_duplicates.without_duplicates(tmp_path, parts, ())
            assert [own.part.rows for own in thinned.values()] == [4000] * (count - 1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(5) > peak(40) / 2
