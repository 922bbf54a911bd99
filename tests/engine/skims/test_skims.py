import json
import shutil
import signal
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hcol
from hcol.engine.inputs import survey
from hcol.engine.locks import lock_folder
from hcol.engine.normalisation import scale_factor
from hcol.engine.skims import open_skim
from hcol.errors import HcolError, InputError
from tests.engine.toys import (
    Leading,
    assert_matches,
    damage_last_basket,
    expected,
    toy_branches,
    toy_file,
    write_tree,
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my skim"


def stored_events(out):
    """As a user finds them, with no help from the summary."""
    parts = out.glob("events/**/*.parquet")
    return sorted(event for part in parts for event in pq.read_table(part)["event"].to_pylist())


def test_yields_are_the_same_before_and_after_a_skim(tmp_path, out):
    muons = ak.zip({"pt": ak.values_astype([[1], [1], [1], [1], [50]], np.float32)})
    branches = {"event": np.arange(5), "genWeight": np.array([2.0, 2, 1, -1, 3]), "Muon": muons}
    files = [
        write_tree(tmp_path / f"{name}.root", {key: branches[key][rows] for key in branches})
        for name, rows in [("a", slice(2)), ("b", slice(2, 5))]
    ]
    result = hcol.skim(Leading(), {"signal": files}, out)
    skim = open_skim(out)
    summary = skim.summary["datasets"]["signal"]
    factor = scale_factor(summary, name="signal", cross_section_pb=0.07, luminosity_fb=1)
    assert (skim.summary["sum_weights"], skim.summary["events_selected"]) == (7, 1)
    assert factor * result.output["signal"]["cutflow"]["muon"]["weight"] == pytest.approx(30)
    after = hcol.run(Leading(), skim.fileset()).output["signal"]
    assert factor * after["cutflow"]["muon"]["weight"] == pytest.approx(30)


def test_a_skim_can_be_skimmed_again(tmp_path, out):
    hcol.skim(Leading(), [toy_file(tmp_path, seed) for seed in (1, 0)], out, chunk_size=2)
    result = hcol.skim(Leading(cut=45.0), open_skim(out).fileset(), tmp_path / "tighter")
    assert result.output["input"]["selected"] == expected(1, 0, cut=45.0)["selected"]
    with pytest.raises(InputError, match="would be replaced"):
        hcol.skim(Leading(), open_skim(out).fileset(), out)


def test_parts_with_the_same_rows_are_not_duplicates(tmp_path, out):
    files = [write_tree(tmp_path / f"{name}.root", toy_branches(5)) for name in "ab"]
    selected = hcol.skim(Leading(), files, out).output["input"]["selected"]
    assert hcol.run(Leading(), out / "events").output["input"]["selected"] == selected


def test_a_rerun_replaces_only_what_hcol_wrote(tmp_path, out):
    files = [toy_file(tmp_path, seed) for seed in (0, 1)]
    hcol.skim(Leading(), {"a": files[:1], "b": files[1:]}, out, chunk_size=50)
    part = Path(open_skim(out).fileset()["a"][0])
    (out / "saved").mkdir()
    mine = [Path(shutil.copy(part, out / "saved")), part.with_name("notes.txt")]
    mine[1].write_text("mine")
    hcol.skim(Leading(cut=45.0), {"a": files[:1]}, out)
    assert stored_events(out) == expected(0, cut=45.0)["selected"]
    assert all(path.exists() for path in mine)
    assert not (out / "events/b").exists()
    assert len(list((out / ".hcol").iterdir())) == 1


def test_someone_elses_summary_is_not_overwritten(tmp_path):
    (tmp_path / "summary.json").write_text("{}")
    with pytest.raises(InputError, match=r"summary\.json is not hcol's"):
        hcol.skim(Leading(), toy_file(tmp_path), tmp_path)
    assert (tmp_path / "summary.json").read_text() == "{}"


def test_a_lost_or_damaged_part_is_written_again(tmp_path, out):
    path = toy_file(tmp_path)
    hcol.skim(Leading(), path, out, chunk_size=50)
    lost, damaged, *_ = map(Path, open_skim(out).fileset()["input"])
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[::-1])
    with pytest.raises(InputError, match=f"has lost .*{lost.name}"):
        open_skim(out)
    assert hcol.skim(Leading(), path, out, chunk_size=50).account.chunks_reused == 2
    assert stored_events(out) == expected(0)["selected"]


def as_written_by_0_1_0(out):
    summary = json.loads((out / "summary.json").read_text())
    del summary["rows"]
    (out / "summary.json").write_text(json.dumps(summary))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("fault", ["absent", "truncated", "rows lost", "rows repeated"])
def test_a_skim_opens_only_with_the_rows_that_it_claims(tmp_path, out, fault, is_old):
    path = toy_file(tmp_path)
    hcol.skim(Leading(), path, out, chunk_size=50)
    if is_old:
        as_written_by_0_1_0(out)
    part = Path(open_skim(out).fileset()["input"][2])
    table = pq.ParquetFile(part).read()
    if fault == "absent":
        part.unlink()
    elif fault == "truncated":
        part.write_bytes(part.read_bytes()[:-9])
    else:
        pq.write_table(table[1:] if fault == "rows lost" else table.take([0] * 99), part)
    with pytest.raises(InputError, match=r"(has lost|claims) .*run the skim again"):
        open_skim(out)
    hcol.skim(Leading(), path, out, chunk_size=50)
    assert stored_events(out) == expected(0)["selected"]


@pytest.mark.parametrize("fault", [Path.unlink, lambda path: path.write_bytes(b"PAR1")])
def test_a_skim_whose_parts_did_not_arrive_is_not_published(tmp_path, out, fault):
    def lose_a_part(done, total):
        if done == total:
            fault(next(out.glob(".hcol/*.hcol-part")))

    path = toy_file(tmp_path)
    with pytest.raises(HcolError, match=r"1 of the skim's 4 parts .* check that storage"):
        hcol.skim(Leading(), path, out, chunk_size=50, progress=lose_a_part)
    assert not (out / "summary.json").exists() and stored_events(out) == []
    assert hcol.skim(Leading(), path, out, chunk_size=50).account.chunks_reused == 3
    assert stored_events(out) == expected(0)["selected"]


def test_a_users_file_with_a_parts_name_is_not_overwritten(tmp_path, out):
    path = toy_file(tmp_path)
    hcol.skim(Leading(), path, out)
    (part,) = map(Path, open_skim(out).fileset()["input"])
    pq.write_table(pa.table({"mine": [1]}), part)
    fresh = tmp_path / "fresh" / part.relative_to(out)
    fresh.parent.mkdir(parents=True)
    fresh.write_text("mine")
    for folder, mine in [(out, part), (tmp_path / "fresh", fresh)]:
        before = mine.read_bytes()
        with pytest.raises(InputError, match=f"{mine.name} is not hcol's"):
            hcol.skim(Leading(), path, folder)
        assert mine.read_bytes() == before


def test_parts_copied_in_from_another_skim_are_neither_removed_nor_mixed_in(tmp_path, out):
    files = [toy_file(tmp_path, seed) for seed in (0, 1)]
    hcol.skim(Leading(), {"b": files[1:]}, tmp_path / "other")
    shutil.copytree(tmp_path / "other/events", out / "events")
    for cut in (20.0, 45.0):
        hcol.skim(Leading(cut), {"a": files[:1]}, out)
    with pytest.raises(InputError, match="belongs to another skim"):
        hcol.skim(Leading(), {"b": files[:1]}, out)
    assert pq.read_table(out / "events/b")["event"].to_pylist() == expected(1)["selected"]


def test_a_skim_whose_summary_was_deleted_is_still_replaced(tmp_path, out):
    path = toy_file(tmp_path)
    hcol.skim(Leading(), path, out)
    (out / "summary.json").unlink()
    hcol.skim(Leading(cut=45.0), path, out)
    assert stored_events(out) == expected(0, cut=45.0)["selected"]


def test_a_skipped_file_leaves_no_rows_and_no_weight(tmp_path, out, monkeypatch):
    monkeypatch.setattr(survey, "FIRST_EVENTS", 10)
    files = [toy_file(tmp_path, seed) for seed in (0, 1)]
    damage_last_basket(files[0])
    with pytest.raises(InputError, match=r"toy0\.root"):
        hcol.skim(Leading(), files, out, chunk_size=50)
    assert stored_events(out) == []
    with pytest.raises(InputError, match="no complete skim"):
        open_skim(out)

    hcol.skim(Leading(), files, out, chunk_size=50, skip_bad_files=True)
    summary = json.loads((out / "summary.json").read_text())
    assert_matches(summary | {"selected": stored_events(out)}, expected(1))
    assert [file["path"] for file in summary["failed_files"]] == files[:1]
    assert (summary["events_read"], list(summary["cutflow"])) == (200, ["all", "muon"])


def test_a_full_disk_loses_no_finished_chunk(tmp_path, out):
    resource = pytest.importorskip("resource")
    path, limits = toy_file(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    hcol.skim(Leading(cut=45.0), path, out)

    def fill_disk(done, total):
        if done == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))

    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        with pytest.raises(HcolError, match=r"cannot write to .* the same command resumes"):
            hcol.skim(Leading(), path, out, chunk_size=50, progress=fill_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not (out / "summary.json").exists()
    assert hcol.skim(Leading(), path, out, chunk_size=50).account.chunks_reused == 2
    assert stored_events(out) == expected(0)["selected"]


def test_dataset_names_cannot_steer_a_path(tmp_path, out):
    names = ["../../up", "/abs", "..", "", "a/b", "a_b", "é", "x" * 300]
    hcol.skim(Leading(), {n: [toy_file(tmp_path, i, 5)] for i, n in enumerate(names)}, out)
    fileset = open_skim(out).fileset()
    folders = {Path(paths[0]).resolve().parent for paths in fileset.values()}
    assert list(fileset) == names and len(folders) == len(names)
    assert {folder.parent for folder in folders} == {out.resolve() / "events"}


def test_a_folder_in_use_is_refused(tmp_path, out):
    with lock_folder(out), pytest.raises(HcolError, match="another run is writing"):
        hcol.skim(Leading(), toy_file(tmp_path), out)


def test_normalising_follows_the_runs_trees_only_when_all_files_have_them(tmp_path, out):
    whole = write_tree(tmp_path / "whole.root", toy_branches(200), runs=(250.0, 200))
    emptied = write_tree(tmp_path / "emptied.root", toy_branches(0), runs=(50.0, 40))
    fileset = {"cut": [whole, emptied], "plain": [toy_file(tmp_path, 1)]}
    hcol.skim(Leading(), fileset, out)
    cut, plain = open_skim(out).summary["datasets"].values()
    rate = {"name": "x", "cross_section_pb": 3, "luminosity_fb": 1}
    assert scale_factor(cut, **rate, source="runs") == 10
    with pytest.raises(InputError, match="count 240"):
        scale_factor(cut, **rate)
    with pytest.raises(InputError, match="not every file"):
        scale_factor(plain, **rate, source="runs")
    with pytest.raises(InputError, match="sum of weights is 0"):
        scale_factor(plain | {"sum_weights": 0.0}, **rate)


@pytest.mark.parametrize("inside", [".", "skim"])
def test_a_skim_inside_its_input_is_not_read_back(tmp_path, inside):
    toy_file(tmp_path)
    for _ in range(2):
        assert hcol.skim(Leading(), tmp_path, tmp_path / inside).account.events_read == 200
    assert stored_events(tmp_path / inside) == expected(0)["selected"]


def test_a_loss_is_put_in_words(tmp_path, out):
    files = [toy_file(tmp_path, seed, data=True) for seed in (0, 1)]
    damage_last_basket(files[1])
    hcol.skim(Leading(), [*files, tmp_path / "absent.root"], out, skip_bad_files=True)
    damaged, absent = open_skim(out).losses()
    assert damaged.endswith('200 events are lost, in the luminosity sections {"7": [[101, 104]]}')
    assert absent.endswith("lists the luminosity sections that remain")
