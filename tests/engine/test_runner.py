import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from coffea.nanoevents import BaseSchema

import hcol
from hcol.columns.io.sources import open_source
from hcol.engine.inputs import survey
from hcol.errors import InputError
from hcol.stopwatch import phase
from tests.engine.toys import Leading, assert_matches, damage_last_basket, expected, toy_file


@pytest.fixture(autouse=True)
def short_check(monkeypatch):
    monkeypatch.setattr(survey, "FIRST_EVENTS", 10)


@pytest.mark.parametrize("chunk_size", [None, 7, 50, 120])
def test_the_result_does_not_depend_on_the_chunk_size(tmp_path, chunk_size):
    fileset = {"a": [toy_file(tmp_path, 0), toy_file(tmp_path, 1)], "b": [toy_file(tmp_path, 2)]}
    seen = []
    result = hcol.run(Leading(), fileset, chunk_size=chunk_size, progress=lambda *p: seen.append(p))
    assert_matches(result.output["a"], expected(0, 1))
    assert_matches(result.output["b"], expected(2))
    total = result.account.chunks
    assert seen == [(done, total) for done in range(total + 1)]
    account = json.loads(json.dumps(result.account.to_json()))
    assert [file["events_read"] for file in account["datasets"]["a"]["files"]] == [200, 200]
    assert (account["events_read"], account["versions"]["hcol"]) == (600, hcol.__version__)


def test_chunks_end_with_baskets_and_shrink_for_large_events(tmp_path, monkeypatch):
    with open_source(toy_file(tmp_path)) as source:
        assert survey.chunk_edges(source, ["Muon_pt"], 120).tolist() == [0, 100, 200]
        assert np.diff(survey.chunk_edges(source, ["Muon_pt"], 13)).max() == 13
        monkeypatch.setattr(survey, "CHUNK_BYTES", 60 * source.bytes_per_event(["Muon_pt"]))
        assert survey.chunk_edges(source, ["Muon_pt"], None).tolist() == [0, 50, 100, 150, 200]


@pytest.mark.parametrize("how", ["again", "link", "copy", "other dataset"])
def test_a_file_listed_twice_is_refused_with_both_names(tmp_path, how):
    path, second = toy_file(tmp_path), str(tmp_path / "second.root")
    if how == "again":
        second = path
    elif how == "link":
        Path(second).symlink_to(path)
    else:
        shutil.copy(path, second)
    fileset = {"a": [path], "b": [second]} if how == "other dataset" else {"a": [path, second]}
    with pytest.raises(InputError, match=f"{path} .*and {second} .*count twice"):
        hcol.run(Leading(), fileset, skip_bad_files=True)


def spoil(path, how):
    file = Path(path)
    match how:
        case "absent":
            file.unlink()
        case "empty":
            file.write_bytes(b"")
        case "text":
            file.write_text("<html>404</html>")
        case "truncated":
            file.write_bytes(file.read_bytes()[:-100])
        case "corrupt":
            damage_last_basket(path)


@pytest.mark.parametrize("how", ["absent", "empty", "text", "truncated", "corrupt"])
def test_a_bad_file_fails_the_run_or_counts_nowhere(tmp_path, how):
    files = [toy_file(tmp_path, seed) for seed in range(3)]
    spoil(files[1], how)
    with pytest.raises(InputError, match=r"toy1\.root cannot be read.*--skip-bad-files") as error:
        hcol.run(Leading(), files, chunk_size=50)
    assert "\n" not in str(error.value)

    result = hcol.run(Leading(), files, chunk_size=50, skip_bad_files=True)
    assert_matches(result.output["input"], expected(0, 2))
    assert result.account.events_read == result.output["input"]["cutflow"]["all"]["events"] == 400
    (failed,) = result.account.failed_files
    assert (failed.path, failed.events_lost) == (files[1], 200 if how == "corrupt" else None)
    assert failed.luminosity_sections_lost is None

    with pytest.raises(InputError, match=r"toy1\.root cannot be read"):
        hcol.run(Leading(), files[1], skip_bad_files=True)


def test_lost_luminosity_is_stated_as_far_as_it_is_known(tmp_path):
    files = [toy_file(tmp_path, seed, data=True) for seed in range(3)]
    spoil(files[1], "corrupt")
    spoil(files[2], "truncated")
    account = hcol.run(Leading(), {"data": files}, skip_bad_files=True).account
    lost = [file.luminosity_sections_lost for file in account.failed_files]
    assert lost == [{"7": [[101, 104]]}, None]
    assert account.datasets["data"].luminosity_sections_read == {"7": [[1, 4]]}


@pytest.mark.parametrize("kind", [FileNotFoundError, InputError])
def test_a_processors_own_error_is_never_a_skipped_file(tmp_path, kind):
    class Failing(Leading):
        def process_branches(self, branches, *, keep_rows=False):
            raise kind("weights.json")

    with pytest.raises(kind, match=r"weights\.json") as error:
        hcol.run(Failing(), toy_file(tmp_path), skip_bad_files=True)
    assert "entries 0 to 200 of" in error.value.__notes__[0]


def test_a_processor_cannot_hide_a_failed_read(tmp_path):
    class Forgiving(Leading):
        def process(self, events):
            try:
                return len(events.Muon_pt.tolist())
            except Exception:
                return 0

    damage_last_basket(path := toy_file(tmp_path))
    with pytest.raises(InputError, match="branch Muon_pt"):
        hcol.run(Forgiving(), path, schema=BaseSchema)


def test_a_file_replaced_during_the_run_is_noticed(tmp_path):
    files = [toy_file(tmp_path, seed) for seed in range(4)]
    with pytest.raises(InputError, match=r"toy0\.root .* replaced during the run"):
        hcol.run(Leading(), files, progress=lambda done, total: toy_file(tmp_path, 0, events=10))


@pytest.mark.parametrize("chunk_size", [0, -1, 2.5, "10"])
def test_a_senseless_chunk_size_is_refused(tmp_path, chunk_size):
    with pytest.raises(InputError, match="chunk size"):
        hcol.run(Leading(), toy_file(tmp_path), chunk_size=chunk_size)


def test_a_class_is_not_taken_for_a_processor(tmp_path):
    with pytest.raises(InputError, match="pass an instance"):
        hcol.run(Leading, toy_file(tmp_path))


def test_the_time_of_each_phase_is_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "now", 0.0, raising=False)
    monkeypatch.setattr(time, "perf_counter", lambda: time.now)

    def function(events):
        time.now += 1
        with phase("score"):
            time.now += 10
        return len(events)

    result = hcol.run(function, toy_file(tmp_path), chunk_size=100, schema=BaseSchema)
    assert {name: value for name, value in result.seconds.items() if value} == {
        "compute": 2,
        "score": 20,
    }


def test_data_is_never_added_to_simulation(tmp_path):
    files = [toy_file(tmp_path, 0), toy_file(tmp_path, 1, data=True), toy_file(tmp_path, 2)]
    result = hcol.run(Leading(), files)
    assert_matches(result.output["input"], expected(0, 2))
    assert result.output["data"]["sum_weights"] == 200
    assert [file.path for file in result.account.datasets["data"].files] == [files[1]]
    with pytest.raises(InputError, match=r"'all' holds data \(.*toy1.root\) and simulation"):
        hcol.run(Leading(), {"all": files})


@pytest.mark.parametrize("chunk_size", [None, 30])
def test_a_file_that_is_checked_late_is_still_checked(tmp_path, monkeypatch, chunk_size):
    class Wary(Leading):
        def check(self, first_events):
            if first_events.flat("event")[0] == 3_000_000:
                raise InputError("it is suspect")

    monkeypatch.setattr(survey, "FIRST_FILES", 1)
    files = [toy_file(tmp_path, seed, events=100) for seed in range(4)]
    result = hcol.run(Wary(), files[:3], chunk_size=chunk_size)
    assert_matches(result.output["input"], expected(0, 1, 2, events=100))
    seen = []
    with pytest.raises(InputError, match=r"toy3\.root: it is suspect"):
        hcol.run(Wary(), files, chunk_size=chunk_size, progress=lambda *done: seen.append(done))
    assert seen
