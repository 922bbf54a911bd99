import shutil
from contextlib import suppress
from pathlib import Path

import awkward as ak
import pyarrow.parquet as pq
import pytest
from coffea.nanoevents import BaseSchema

import hcol
from hcol.engine.skims import joining, open_skim
from tests.engine.toys import Leading, expected, logged, toy_branches, toy_file, write_tree


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(joining, "FEW_PARTS", 3)
    monkeypatch.setattr(joining, "_MOST_JOINED", 6)


def rows_of(out):
    parts = [part for own in open_skim(out).fileset().values() for part in own]
    return [row for part in parts for row in pq.read_table(part).to_pylist()]


def test_joined_parts_hold_the_same_rows_and_sums_once(tmp_path, monkeypatch):
    files = [
        write_tree(tmp_path / f"{n}.root", toy_branches(200, n), runs=(9.5, 300)) for n in (0, 1)
    ]
    hcol.skim(Leading(70.0), files, tmp_path / "joined", chunk_size=10)
    monkeypatch.setattr(joining, "FEW_PARTS", 100)
    hcol.skim(Leading(70.0), files, tmp_path / "apart", chunk_size=10)
    joined, apart = open_skim(tmp_path / "joined"), open_skim(tmp_path / "apart")
    assert [len(each.fileset()["input"]) for each in (joined, apart)] == [7, 40]
    assert 0 in apart.summary["rows"]["events"]["input"]
    assert rows_of(joined.folder) == rows_of(apart.folder)
    assert not list(joined.folder.glob(".hcol/*.hcol-part"))

    again = hcol.skim(Leading(), joined.fileset(), tmp_path / "again").account.datasets["input"]
    assert sum(file.runs_sum_weights for file in again.files) == 19
    before = open_skim(tmp_path / "again").summary["sum_weights"]
    assert before == pytest.approx(expected(0, 1)["sum_weights"], rel=1e-12)


def test_a_rerun_reuses_the_chunks_inside_joined_parts(tmp_path):
    files, out = [toy_file(tmp_path, seed) for seed in range(3)], tmp_path / "out"
    processor = Leading(70.0, log=tmp_path / "log")

    def skim(files):
        before = len(logged(processor.log))
        hcol.skim(processor, files, out, chunk_size=10)
        return len(logged(processor.log)) - before, sorted(out.glob("events/*/*"))

    count, parts = skim(files[1:])
    times = [part.stat().st_mtime_ns for part in parts]
    assert count == 40 and skim(files[1:]) == (0, parts)
    assert [part.stat().st_mtime_ns for part in parts] == times
    assert skim(files)[0] == 20
    Path(open_skim(out).fileset()["input"][2]).write_bytes(b"damaged")
    count, parts = skim(files)
    assert count == 6 and [str(part) for part in parts] == sorted(open_skim(out).fileset()["input"])
    assert [row["event"] for row in rows_of(out)] == expected(0, 1, 2, cut=70.0)["selected"]


def test_files_with_other_branches_are_not_joined_and_duplicates_stay_dropped(tmp_path):
    first, second = toy_branches(100, data=True), toy_branches(150, data=True)
    files = [write_tree(tmp_path / "a.root", first)]
    files.append(write_tree(tmp_path / "b.root", second | {"extra": ak.Array([1.5] * 150)}))
    fileset = {"data": {"files": files, "metadata": {"is_data": True}}}
    for reused in (0, 25):
        options = {"schema": BaseSchema, "chunk_size": 10, "distinct": True, "resume": True}
        result = hcol.skim(lambda events: events, fileset, tmp_path / "out", **options)
        assert sum(file.chunks_reused for file in result.account.datasets["data"].files) == reused
        found = [(row["event"], row.get("extra")) for row in rows_of(tmp_path / "out")]
        assert found == [(n, None if n < 100 else 1.5) for n in range(150)]


@pytest.mark.parametrize(
    "column",
    [
        lambda events: ak.zip({"pt": events.Muon_pt, "tight": events.Muon_tight}),
        lambda events: ak.combinations(events.Muon_pt, 2),
        lambda events: events.event.to_numpy().astype(str),
        lambda events: events.event.to_numpy().astype("int64").astype("datetime64[s]"),
    ],
)
def test_any_kind_of_column_is_joined_and_taken_apart(tmp_path, column):
    def keep(events):
        return ak.with_field(events, column(events), "more")

    path, options = toy_file(tmp_path), {"schema": BaseSchema, "resume": True}
    hcol.skim(keep, path, tmp_path / "whole", **options)
    for reused in (0, 6):
        result = hcol.skim(keep, path, tmp_path / "joined", chunk_size=40, **options)
        assert result.account.datasets["input"].files[0].chunks_reused == reused
        assert rows_of(tmp_path / "joined") == rows_of(tmp_path / "whole")


@pytest.mark.parametrize("cut", [70.0, 20.0])
def test_a_skim_that_is_stopped_at_any_step_is_absent_or_whole_and_resumes(
    tmp_path, monkeypatch, cut
):
    files = [toy_file(tmp_path, seed, 40) for seed in range(2)]
    hcol.skim(Leading(70.0), files[1:], first := tmp_path / "first", chunk_size=10)
    wanted = expected(0, 1, events=40, cut=cut)["selected"]
    earlier = expected(1, events=40, cut=70.0)["selected"]

    def stopping(step, steps):
        def stop(*arguments, **options):
            # Like a killed process, it takes no later step either.
            if next(steps, None) is None:
                raise KeyboardInterrupt
            return step(*arguments, **options)

        return stop

    for allowed in range(0, 1000, 2):
        out, steps = shutil.copytree(first, tmp_path / str(allowed)), iter(range(allowed))
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, stopping(getattr(Path, name), steps))
            hcol.skim(Leading(cut), files, out, chunk_size=10)
            break
        if (out / "summary.json").exists():
            assert [row["event"] for row in rows_of(out)] in (earlier, wanted)
        hcol.skim(Leading(cut), files, out, chunk_size=10)
        assert sorted(pq.read_table(out / "events")["event"].to_pylist()) == wanted
        assert not list(out.glob(".hcol/*.hcol-part*"))
    assert allowed > 30
