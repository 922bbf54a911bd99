import os
from pathlib import Path

import pytest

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


def test_a_file_that_the_processor_reads_is_part_of_its_state(tmp_path):
    class Scaled(Leading):
        def process_branches(self, branches, *, keep_rows=False):
            return Processed(len(branches) * int(Path(self.factors).read_text()))

    processor, path = Scaled(), toy_file(tmp_path)
    processor.factors = os.fspath(tmp_path / "factors.txt")
    for text, output, reused in [("2", 400, 0), (None, 400, 4), ("30", 6000, 0)]:
        if text:
            Path(processor.factors).write_text(text)
        result = run(processor, path, tmp_path)
        assert (result.output["input"], result.account.chunks_reused) == (output, reused)


def test_an_output_that_would_need_a_pickle_is_refused_by_name(tmp_path):
    class Odd(Leading):
        def process_branches(self, branches, *, keep_rows=False):
            return Processed({"where": Path()})

    with pytest.raises(InputError, match=r"\['input'\]\['where'\] is a PosixPath"):
        run(Odd(), toy_file(tmp_path), tmp_path)
