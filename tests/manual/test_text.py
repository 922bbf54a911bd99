"""What the manual says and cannot run is held against the code."""

import ast
import inspect
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pkgutil import resolve_name

import pytest
from distributed.cli import dask_scheduler, dask_worker

from hcol.cli.main import _parser
from hcol.study.definition import study_names
from hcol.study.study_file import load_study
from tests.manual.pages import PAGES, ROOT, blocks, each_page, prose

KINDS = {"python", "sh", "yaml", "python norun", "sh norun", "text"}


@each_page()
def test_every_block_says_how_it_is_tested(page):
    assert {block.kind for block in blocks(page)} <= KINDS


@each_page()
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", prose(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    listed = prose(ROOT / "README.md")
    assert [p.name for p in PAGES[1:] if f"({p.relative_to(ROOT).as_posix()})" not in listed] == []


@each_page()
def test_names_in_the_text_exist(page):
    for name in set(re.findall(r"`(hcol\w*(?:\.\w+)+)[`(]", prose(page))) - {"hcol.studies"}:
        resolve_name(name)


@each_page()
def test_commands_that_are_not_run_would_be_accepted(page):
    for block in blocks(page, "sh norun"):
        subprocess.run(["bash", "-n"], input=block.code.encode(), check=True)
        for line in block.code.replace("\\\n", "").splitlines():
            check_command(shlex.split(line, comments=True))
    for quoted in re.findall(r"`((?:hcol|make|pip install) [^`]+)`", prose(page)):
        # A command that is only named, or has a PLACEHOLDER, is no example.
        if not re.fullmatch(r"hcol [\w-]+|.*\b[A-Z]{3,}\b.*", quoted, re.S):
            check_command(shlex.split(quoted))


def check_command(words):
    while words and re.match(r"\w+=", words[0]):
        words = words[1:]
    match words:
        case ["hcol", *arguments]:
            check_hcol(_parser().parse_args(arguments))
        case ["make", *arguments]:
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True)
        case ["dask", name, *arguments]:
            {"scheduler": dask_scheduler, "worker": dask_worker}[name].main.make_context(
                name, arguments
            )
        case ["pip", "install", *arguments]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            for extras in re.findall(r"(?:\.|hcol|\.whl)\[(.+?)\]", " ".join(arguments)):
                assert set(extras.split(",")) <= set(project["optional-dependencies"])
        case ["python", "-m", module, *arguments] if module.startswith(("hcol", "bench")):
            usage = subprocess.check_output([sys.executable, "-m", module, "--help"], cwd=ROOT)
            options = {word for word in arguments if word.startswith("--")}
            assert options <= set(re.findall(r"--[\w-]+", usage.decode()))


def check_hcol(options):
    name = getattr(options, "study", "")
    if hasattr(options, "preset") and (name in study_names() or name.startswith("examples/")):
        source = name if name in study_names() else ROOT / name
        study, _ = load_study(source, options.preset, options.overrides)
        assert getattr(options, "until", None) in (None, *(stage.name for stage in study.stages))


@each_page("python norun")
def test_python_that_is_not_run_calls_hcol_as_it_is(page):
    for block in blocks(page, "python norun"):
        for node in ast.walk(ast.parse(block.code)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("hcol"):
                for alias in node.names:
                    resolve_name(f"{node.module}:{alias.name}")
            elif isinstance(node, ast.Call) and ast.unparse(node.func).startswith("hcol."):
                signature = inspect.signature(resolve_name(ast.unparse(node.func)))
                signature.bind(*node.args, **{word.arg: word for word in node.keywords})


def test_the_reference_is_current():
    for path, text in runpy.run_path(ROOT / "docs/reference/generate.py")["pages"]().items():
        if path.read_text(encoding="utf-8") != text:
            pytest.fail(f"{path.name} no longer matches the code: run `make reference`")
