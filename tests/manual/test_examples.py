"""The manual's code and the examples run as they stand."""

import re

import pytest

from tests.manual.pages import ROOT, blocks, each_page
from tests.manual.readers_files import add_made_up_files, add_real_files, needs_real_files
from tests.manual.shell import run, run_page, study_file


def furnish(folder, code, request):
    add_made_up_files(folder)
    if needs_real_files(code):
        add_real_files(folder, request.getfixturevalue("data"))


@each_page("python")
def test_a_pages_python_runs(page, tmp_path, request):
    code = "\n".join(block.code for block in blocks(page, "python"))
    furnish(tmp_path, code, request)
    (tmp_path / "page.py").write_text(code, encoding="utf-8")
    run(["python", "page.py"], tmp_path)


@each_page("sh", "yaml")
def test_a_pages_commands_run(page, tmp_path, request):
    commands = "".join(block.code for block in blocks(page, "sh"))
    files = blocks(page, "yaml")
    assert [name for name in map(study_file, files) if name not in commands] == []
    furnish(tmp_path, commands + "".join(block.code for block in files), request)
    printed = run_page(page, tmp_path)
    if page.stem == "writing-a-study":
        assert re.search(r"\d +(89|90|91)\.\d GeV", printed)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*")), ids=lambda path: path.name)
def test_no_example_goes_unrun(example):
    commands = [block.code for page in ROOT.glob("docs/*.md") for block in blocks(page, "sh")]
    tests = (ROOT / "tests/manual/test_examples.py").read_text(encoding="utf-8")
    assert f"examples/{example.name}" in "".join([*commands, tests])


def test_a_scorer_and_substructure_in_ones_own_processor(data, tmp_path):
    example = ROOT / "examples/own_processor.py"
    printed = run(["python", example, data / "nanoaod/pfnano.root"], tmp_path)
    assert re.search(r"[1-9]\d jets scored, 0 not", printed)


def test_a_tagger_of_boosted_jets_that_leaves_the_mass_alone(tmp_path):
    pytest.importorskip("pythia8mc")
    printed = run(["python", ROOT / "examples/boosted_jets.py", "500"], tmp_path)
    plain, decorrelated = map(float, re.findall(r"R = ([\d.]+)", printed))
    assert decorrelated < 0.75 * plain
    assert min(map(int, re.findall(r"(\d+)% of W", printed))) > 60
    assert (tmp_path / "boosted_jets.png").exists()


def test_the_loss_in_ones_own_training_loop(tmp_path):
    printed = run(["python", ROOT / "examples/disco_training_loop.py"], tmp_path)
    plain, decorrelated = map(float, re.findall(r"background R ([\d.]+)", printed))
    assert decorrelated < plain / 5
