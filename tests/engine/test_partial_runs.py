"""Quick tries, files that datasets share, and what a run shows."""

import re

import pytest
from coffea.dataset_tools import max_chunks
from coffea.dataset_tools.filespec import DataGroupSpec
from coffea.nanoevents import BaseSchema

import hcol
from hcol.errors import InputError
from tests.engine.toys import Leading, toy_branches, toy_file, write_tree


def numbers(events):
    return {events.metadata["dataset"]: events.event.tolist()}


def run(fileset, **options):
    return hcol.run(numbers, fileset, schema=BaseSchema, **options)


@pytest.mark.parametrize(("most", "events"), [(1, 100), (2, 200), (3, 300), (4, 400), (9, 400)])
def test_max_chunks_takes_the_first_chunks_of_each_dataset(tmp_path, most, events):
    files = [
        write_tree(tmp_path / f"{i}.root", toy_branches(200, i), runs=(5, 200)) for i in (0, 1)
    ]
    result = run({"a": files, "b": [toy_file(tmp_path, 2, 50)]}, chunk_size=100, max_chunks=most)
    assert result.output["a"] == [*range(200), *range(10**6, 10**6 + 200)][:events]
    a, b = result.account.datasets.values()
    assert (a.events_read, a.is_partial, b.is_partial) == (events, events < 400, False)
    assert a.runs_sum_weights == (None if events < 400 else 10)


def test_a_quick_try_opens_only_the_files_that_it_can_need(tmp_path):
    result = run([toy_file(tmp_path), str(tmp_path / "absent.root")], max_chunks=1)
    assert result.account.is_partial
    with pytest.raises(InputError, match="max_chunks must be a whole number"):
        run(toy_file(tmp_path), max_chunks=0)


def test_a_quick_try_is_not_mistaken_for_the_whole_on_resuming(tmp_path):
    options = {"chunk_size": 50, "checkpoint": tmp_path / "kept", "resume": True}
    file = toy_file(tmp_path)
    for most, events in [(1, 50), (None, 200), (2, 100)]:
        assert run(file, max_chunks=most, **options).output["input"] == list(range(events))


@pytest.mark.parametrize("kind", [dict, DataGroupSpec])
def test_coffeas_steps_are_followed(tmp_path, kind):
    steps = [[0, 30], [30, 70], [120, 200]]
    entry = {"object_path": "Events", "steps": steps, "num_entries": 200, "uuid": "a"}
    fileset = kind({"a": {"files": {toy_file(tmp_path): entry}, "metadata": {"xsec": 1}}})
    result = run(fileset, chunk_size=50)
    assert result.output["a"] == [*range(70), *range(120, 200)]
    assert result.account.is_partial
    assert run(max_chunks(fileset, 1)).output["a"] == list(range(30))


def test_datasets_share_a_file_only_if_asked_and_told_apart(tmp_path):
    file = toy_file(tmp_path)
    split = {name: {"files": [file], "metadata": {"flavour": name}} for name in "bc"}
    with pytest.raises(InputError, match="shared_files=True"):
        run(split)
    options = {"shared_files": True, "checkpoint": tmp_path / "kept", "resume": True}
    for _ in range(2):
        assert run(split, **options).output == dict.fromkeys("bc", list(range(200)))  # noqa: RUF024
    hcol.skim(Leading(), split, tmp_path / "out", shared_files=True)
    assert len(list(tmp_path.glob("out/events/*/*.parquet"))) == 2
    for alike in ({"b": [file], "c": [file]}, [file, file]):
        with pytest.raises(InputError, match="count twice"):
            run(alike, shared_files=True)


def test_progress_and_the_result_are_shown(tmp_path, capsys):
    result = run({"<b>": [toy_file(tmp_path)]}, chunk_size=50, max_chunks=3, progress=True)
    assert re.search(r"3 of 3 chunks, [\d,]+ events/s *\n$", capsys.readouterr().err)
    assert repr(result).splitlines()[1].split() == ["<b>", "(partial)", "1", "0", "150", "3", "0"]
    assert "<td>&lt;b&gt; (partial)</td>" in result._repr_html_()
    assert "<b>" not in result._repr_html_()


def test_a_processors_error_names_the_file_and_the_entries(tmp_path):
    def failing(events):
        return 1 / (events.metadata["entrystart"] - 50)

    with pytest.raises(ZeroDivisionError, match=r"entries 50 to 100 of .*toy0\.root"):
        hcol.run(failing, toy_file(tmp_path), schema=BaseSchema, chunk_size=50)
