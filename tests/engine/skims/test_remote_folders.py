"""Skims and checkpoints at a URL. `make cluster-check` runs these against real servers too."""

import time
import traceback
import uuid
from pathlib import Path

import pytest
from coffea.nanoevents import BaseSchema
from fsspec.implementations.memory import MemoryFileSystem

import hcol
from hcol.columns.io.locations import open_bytes
from hcol.columns.io.sources import open_source
from hcol.engine import locks
from hcol.engine.skims import joining, open_skim
from hcol.errors import HcolError
from hcol.files import place_of, write_json
from hcol.stores import StorePath
from tests.engine.toys import Leading, assert_matches, expected, logged, toy_file


@pytest.fixture
def store():
    """The URL of an empty folder."""
    return f"memory://{uuid.uuid4().hex}"


def uploaded(path, store):
    (place := place_of(f"{store}/in")).mkdir(parents=True, exist_ok=True)
    (place / Path(path).name).write_bytes(Path(path).read_bytes())
    return f"{store}/in/{Path(path).name}"


def selected(url):
    return hcol.run(Leading(), open_skim(url).fileset()).output["input"]["selected"]


def parts_under(url):
    return sorted(str(path) for path in place_of(f"{url}/events").rglob("part-*"))


@pytest.mark.parametrize("format", ["parquet", "root"])
def test_a_skim_goes_from_the_store_to_the_store_and_is_replaced_there(store, tmp_path, format):
    inputs, out = [uploaded(toy_file(tmp_path, seed), store) for seed in range(2)], f"{store}/out"
    processor = Leading(log=tmp_path / "log")
    for _ in range(2):
        result = hcol.skim(processor, f"{store}/in/*.root", out, chunk_size=100, format=format)
        assert_matches(result.output["input"], expected(0, 1))
        assert selected(out) == expected(0, 1)["selected"] and len(logged(processor.log)) == 4

    (mine := place_of(out) / "events/input/notes.txt").write_bytes(b"mine")
    hcol.skim(Leading(50.0), inputs[:1], out, format=format)
    assert selected(out) == expected(0, cut=50.0)["selected"]
    assert parts_under(out) == open_skim(out).fileset()["input"] and mine.read_bytes() == b"mine"


def test_a_skim_that_stops_while_it_is_published_is_absent_and_resumes(
    store, tmp_path, monkeypatch
):
    path, out, moved = toy_file(tmp_path), f"{store}/out", []
    hcol.skim(Leading(50.0), path, out, chunk_size=50)

    def failing(source, target, move=StorePath.replace):
        if "/events/" in str(target):
            moved.append(target)
        if len(moved) > 2:
            raise OSError("the server went away")
        move(source, target)

    processor = Leading(log=tmp_path / "log")
    with monkeypatch.context() as patch, pytest.raises(HcolError, match="the server went away"):
        patch.setattr(StorePath, "replace", failing)
        hcol.skim(processor, path, out, chunk_size=50)
    with pytest.raises(HcolError, match="no complete skim"):
        open_skim(out)
    hcol.skim(processor, path, out, chunk_size=50)
    assert selected(out) == expected(0)["selected"] and len(logged(processor.log)) == 4
    assert parts_under(out) == sorted(open_skim(out).fileset()["input"])


def test_duplicates_are_dropped_there(store, tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "FEW_PARTS", 3)
    fileset = {}
    for name, events in [("a", 100), ("b", 150)]:
        (folder := tmp_path / name).mkdir()
        fileset[name] = {
            "files": [toy_file(folder, 0, events, data=True)],
            "metadata": {"is_data": 1},
        }
    for out in (tmp_path / "local", f"{store}/out"):
        hcol.skim(
            lambda events: events,
            fileset,
            out,
            joined=[["a", "b"]],
            schema=BaseSchema,
            chunk_size=20,
        )
    local, remote = (open_skim(out).summary for out in (tmp_path / "local", f"{store}/out"))
    assert remote["rows"] == local["rows"] and remote["duplicates_dropped"] == 100


def test_checkpoints_are_kept_there(store, tmp_path):
    path, processor = toy_file(tmp_path), Leading(log=tmp_path / "log")
    for _ in range(2):
        result = hcol.run(processor, path, checkpoint=f"{store}/kept", chunk_size=50)
        assert_matches(result.output["input"], expected(0))
    assert len(logged(processor.log)) == 4


def test_a_second_run_is_refused_until_the_first_has_ended_or_died(store, tmp_path):
    path, out = toy_file(tmp_path), f"{store}/out"
    with locks.lock_folder(place_of(out)) as confirm:
        with pytest.raises(HcolError, match="another run is writing"):
            hcol.skim(Leading(), path, out)
        write_json(place_of(out) / locks.LOCK_NAME, {"holder": "dead", "renewed": 0})
        with pytest.raises(HcolError, match="has taken over"):
            confirm()
    hcol.skim(Leading(), path, out)
    assert not (place_of(out) / locks.LOCK_NAME).exists()


@pytest.mark.parametrize("url", ["root://localhost//out?authz=TOKEN", "s3://me:TOKEN@bucket/out"])
def test_credentials_in_a_folders_name_are_refused_and_not_repeated(tmp_path, url):
    with pytest.raises(HcolError, match="give credentials by the environment") as caught:
        hcol.skim(Leading(), toy_file(tmp_path), url)
    assert "TOKEN" not in str(caught.value)


def test_a_token_reaches_no_error(store, tmp_path):
    url = f"{store}/a.root?authz=TOKEN"
    StorePath(url).write_bytes(Path(toy_file(tmp_path)).read_bytes())
    with pytest.raises(ZeroDivisionError) as caught:
        hcol.run(lambda events: 1 / 0, url, schema=BaseSchema)
    assert caught.value.__notes__ == [f"while processing entries 0 to 200 of {store}/a.root"]
    with pytest.raises(HcolError, match="same file") as caught:
        hcol.run(Leading(), [url, url])
    assert "TOKEN" not in str(caught.value)
    StorePath(url).unlink()
    with pytest.raises(HcolError, match="no such file") as caught:
        open_source(url)
    assert "TOKEN" not in "".join(traceback.format_exception(caught.value))


def test_a_file_that_is_replaced_while_it_is_open_stops_the_run(store, tmp_path):
    url = uploaded(toy_file(tmp_path), store)

    def replace(done, total):
        if done == 1:
            uploaded(toy_file(tmp_path, events=300), store)

    with pytest.raises(HcolError, match="replaced during the run"):
        hcol.run(Leading(), url, chunk_size=50, progress=replace)


def test_a_skim_knows_its_own_parts_however_its_folder_is_spelled(store, tmp_path):
    path = toy_file(tmp_path)
    for _ in range(2):
        result = hcol.skim(Leading(), tmp_path, f"file://{tmp_path}/out")
        assert_matches(result.output["input"], expected(0))
    hcol.skim(Leading(), path, f"{store}/out")
    parts = [f"{part}?authz=TOKEN" for part in open_skim(f"{store}/out").fileset()["input"]]
    with pytest.raises(HcolError, match="is part of the skim"):
        hcol.skim(Leading(50.0), parts, f"{store}/out")


def test_a_store_that_is_not_asynchronous_gets_one_request_at_a_time(store, tmp_path, monkeypatch):
    url, busy, cat_file = uploaded(toy_file(tmp_path), store), [], MemoryFileSystem.cat_file

    def slow(*arguments, **options):
        busy.append(None)
        time.sleep(0.01)
        assert len(busy) == 1
        busy.pop()
        return cat_file(*arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", slow)
    for stream in [open_bytes(url) for _ in range(4)]:
        with stream:
            assert stream.read(4) == b"root"
