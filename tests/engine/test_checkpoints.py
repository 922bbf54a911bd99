import importlib
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from coffea.nanoevents import BaseSchema, NanoAODSchema

import hcol
from hcol.engine.processor import Processed
from hcol.errors import InputError
from tests.engine.toys import Leading, assert_matches, expected, logged, toy_file


def run(processor, files, folder, **options):
    return hcol.run(processor, files, chunk_size=50, checkpoint=folder / "kept", **options)


def test_an_interrupted_run_resumes_without_redoing_a_chunk(tmp_path):
    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    files, log = [toy_file(tmp_path, seed) for seed in (0, 1)], tmp_path / "log"
    with pytest.raises(KeyboardInterrupt):
        run(Leading(log=log), files, tmp_path, progress=interrupt)
    result = run(Leading(log=log), files, tmp_path)
    assert (result.account.chunks_reused, len(logged(log))) == (3, 8)
    assert_matches(result.output["input"], expected(0, 1))
    assert result.output["input"]["pt"] == hcol.run(Leading(), files).output["input"]["pt"]


def test_only_what_changed_is_redone(tmp_path):
    files = [toy_file(tmp_path, seed) for seed in (0, 1)]
    run(Leading(), files, tmp_path)
    changed = run(Leading(cut=45.0), files, tmp_path)
    assert changed.account.chunks_reused == 0
    assert_matches(changed.output["input"], expected(0, 1, cut=45.0))

    Path(toy_file(tmp_path, 2)).replace(files[1])
    replaced = run(Leading(), files, tmp_path)
    assert [file.chunks_reused for file in replaced.account.files] == [4, 0]
    assert_matches(replaced.output["input"], expected(0, 2))

    labelled = {"input": {"files": files, "metadata": {"year": 2018}}}
    assert run(Leading(), labelled, tmp_path).account.chunks_reused == 0


def test_a_damaged_checkpoint_is_redone(tmp_path):
    path = toy_file(tmp_path)
    run(Leading(), path, tmp_path)
    kept = min((tmp_path / "kept").iterdir())
    kept.write_bytes(kept.read_bytes()[:-9])
    result = run(Leading(), path, tmp_path)
    assert result.account.chunks_reused == 3
    assert_matches(result.output["input"], expected(0))


class Scaled(Leading):
    """Inherits a `fingerprint()`, and reads a file that no hash can know of."""

    def __init__(self, folder, power=1):
        super().__init__()
        self.folder, self.power = folder, power

    def process_branches(self, branches, *, keep_rows=False):
        return Processed(len(branches) * int((self.folder / "factor").read_text()) ** self.power)


def scaled(folder, factor, *, stop_after=None, power=1, **options):
    """The output, the chunks reused and the notes; None if the run was interrupted."""

    def interrupt(done, total):
        if done == stop_after:
            raise KeyboardInterrupt

    (folder / "factor").write_text(str(factor))
    path = folder / "toy0.root"
    with suppress(KeyboardInterrupt):
        files = path if path.exists() else toy_file(folder)
        result = run(Scaled(folder, power), files, folder, progress=interrupt, **options)
        return result.output["input"], result.account.chunks_reused, result.account.notes


def test_nothing_is_reused_without_a_reason_and_the_run_says_so(tmp_path, caplog):
    assert scaled(tmp_path, 2) == (400, 0, ())
    output, reused, (note,) = scaled(tmp_path, 3)
    assert (output, reused) == (600, 0)
    assert "4 of the chunks" in note and "resume=True" in note and note in caplog.text
    assert scaled(tmp_path, 3, resume=True) == (600, 4, ())
    assert len(list((tmp_path / "kept").iterdir())) == 4


def test_resuming_never_mixes_two_runs(tmp_path, caplog):
    scaled(tmp_path, 2, stop_after=3)
    scaled(tmp_path, 3, stop_after=1)
    (first,) = re.findall(r"resume='(\w+)'", caplog.text)
    assert scaled(tmp_path, 2, resume=first)[:2] == (400, 3)
    assert scaled(tmp_path, 3, resume=True)[:2] == (600, 1)
    with pytest.raises(InputError, match=f"no chunk of the run '{first}'"):
        scaled(tmp_path, 2, resume=first)


def test_a_run_that_stored_nothing_is_still_the_latest(tmp_path):
    scaled(tmp_path, 2)
    scaled(tmp_path, 3, stop_after=0)
    assert scaled(tmp_path, 3, resume=True)[:2] == (600, 0)


def test_resuming_passes_over_the_chunks_of_other_attributes(tmp_path):
    scaled(tmp_path, 2)
    output, reused, (note,) = scaled(tmp_path, 2, power=3, resume=True)
    assert (output, reused) == (1600, 0) and "settings have changed" in note


def test_resuming_needs_a_folder(tmp_path):
    with pytest.raises(InputError, match="nothing to resume"):
        hcol.run(Leading(), toy_file(tmp_path), resume=True)


@pytest.mark.parametrize(
    "helper",
    [
        "def factor(): return %d",
        "FACTOR = %d\ndef factor(): return FACTOR",
        "class Base:\n    def get(self): return %d\nfactor = Base().get",
    ],
)
def test_code_counts_as_it_was_loaded_and_not_as_its_file_is(tmp_path, monkeypatch, helper):
    class Stated:
        def fingerprint(self):
            return "the same"

        def process(self, events):
            return module.factor()

    def result():
        found = run(Stated(), path, tmp_path, schema=BaseSchema)
        return found.output, found.account.chunks_reused

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path, source = toy_file(tmp_path), tmp_path / "edited.py"
    source.write_text(helper % 1)
    module = importlib.import_module("edited")
    try:
        source.write_text(helper % 10)
        assert [result(), result()] == [(4, 0), (4, 4)]
        importlib.reload(module)
        assert result() == (40, 0)
    finally:
        del sys.modules["edited"]


def test_another_schema_is_another_result(tmp_path):
    path = toy_file(tmp_path)
    found = [
        run(lambda events: {*events.fields}, path, tmp_path, schema=schema, resume=True).output
        for schema in (BaseSchema, NanoAODSchema)
    ]
    assert "Muon_pt" in found[0] - found[1]


def test_an_output_that_would_need_a_pickle_is_refused_by_name(tmp_path):
    class Odd(Leading):
        def process_branches(self, branches, *, keep_rows=False):
            return Processed({"where": Path()})

    with pytest.raises(InputError, match=r"\['input'\]\['where'\] is a PosixPath"):
        run(Odd(), toy_file(tmp_path), tmp_path)
