"""The examples and the manual's code run as they stand."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python(*arguments, cwd, path=()):
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(map(str, path)),
    }
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def code_of(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    )


@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path, request):
    code = code_of(page)
    for name in set(re.findall(r'"(nano_\w+\.root|pfnano\.root)"', code)):
        (tmp_path / name).symlink_to(request.getfixturevalue("data") / "nanoaod" / name)
    (tmp_path / "page.py").write_text(code, encoding="utf-8")
    python("page.py", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_a_scorer_and_substructure_in_ones_own_processor(data, tmp_path):
    output = python(ROOT / "examples/own_processor.py", data / "nanoaod/pfnano.root", cwd=tmp_path)
    assert re.search(r"[1-9]\d jets scored, 0 not", output)


def test_a_study_registered_by_entry_point(data, tmp_path):
    example = ROOT / "examples/z_peak_study"
    project = tomllib.loads((example / "pyproject.toml").read_text())["project"]
    # What pip would write, without needing an index to build from.
    installed = tmp_path / "z_peak-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    ((name, target),) = project["entry-points"]["hcol.studies"].items()
    (installed / "entry_points.txt").write_text(f"[hcol.studies]\n{name} = {target}\n")

    files = f"files={data / 'nanoaod/nano_dimuon.root'}"
    command = ["-m", "hcol", "run", "z_peak", "--workers", "0", "--set", files]
    output = python(*command, cwd=tmp_path, path=[tmp_path, example])
    assert re.search(r"\d +(89|90|91)\.\d GeV", output)


def test_the_loss_in_ones_own_training_loop(tmp_path):
    output = python(ROOT / "examples/disco_training_loop.py", cwd=tmp_path)
    plain, decorrelated = map(float, re.findall(r"background R ([\d.]+)", output))
    assert decorrelated < plain / 5
