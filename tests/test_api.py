"""The declared API: the studies, the examples and the manual use no other names of hcol's."""

import ast
import inspect
import re
import runpy
from collections import defaultdict
from importlib import import_module
from pkgutil import resolve_name

import pytest

import hcol
from tests.manual.pages import PAGES, ROOT, blocks, prose

DECLARED = runpy.run_path(ROOT / "docs/reference/generate.py")["declared"]()
USERS = [*(ROOT / "processors").rglob("*.py"), *(ROOT / "examples").rglob("*.py")]
MANUAL = [page for page in PAGES if page.parent.name != "reference" and page.stem != "CHANGELOG"]
#: What the manual of 0.1.0 showed, less the five modules that became `hcol.study`.
RELEASED = """
columns.layouts:layout_of columns.particles:read_particles columns.pdg:Species
engine.cluster:connect engine.fingerprints:input_fingerprint engine.normalisation:scale_factor
engine.processor:ColumnProcessor engine.processor:Processed engine.skims:open_skim
engine.stored_outputs:load_output engine.stored_outputs:save_output engine.tasks:map_tasks
files:write_json kernels.elementary:log kernels.hashing:uniform kernels.kinematics:delta_r_squared
kernels.prefetch:prefetch kernels.rows:RowKernel kernels.rows:formula kernels.rows:span
learn.cloud_settings:CloudTraining learn.cloud_streams:is_test_event learn.inputs:Clouds
learn.discriminators:train_discriminator learn.model_files:save_network report.page:write_page
report.plots:figure settings:Location settings:Settings simulate.settings:Detector
simulate.settings:Generator simulate.settings:HiggsFactoryDetector simulate.shards:simulate_shard
stats.categories:choose_boundaries stats.combine:write_datacard stats.intervals:impacts
stats.intervals:interval stats.intervals:scan stats.limits:upper_limit stats.roc:roc_curve
stats.peak_search:build_peak_search stats.precision:ScoredEvents stats.scaling:fit_scaling_law
stats.precision_cuts:four_region_cut stats.toys:inject stats.workspaces:load_workspace
stopwatch:phase
"""


def names_in_code(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and re.match(r"hcol\b", node.module or ""):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "hcol":
            if not inspect.ismodule(getattr(hcol, node.attr)):
                yield f"hcol.{node.attr}"
        elif isinstance(node, ast.Constant) and re.fullmatch(r"hcol\.[\w.]+:\w+", str(node.value)):
            yield node.value.replace(":", ".")


def names_in_the_manual():
    for page in MANUAL:
        for block in blocks(page, "python", "python norun"):
            yield from names_in_code(block.code)
        for name in set(re.findall(r"`(hcol(?:\.\w+)+)[`(]", prose(page))) - {"hcol.studies"}:
            if not inspect.ismodule(resolve_name(name)):
                yield re.sub(r"(\.[A-Z]\w+)\.\w+$", r"\1", name)  # a method counts as its class


@pytest.mark.parametrize("path", USERS, ids=lambda path: str(path.relative_to(ROOT)))
def test_studies_and_examples_use_declared_names_only(path):
    assert set(names_in_code(path.read_text(encoding="utf-8"))) <= DECLARED.keys()


def test_the_manual_uses_declared_names_only():
    assert set(names_in_the_manual()) <= DECLARED.keys()


@pytest.mark.parametrize("path", RELEASED.split())
def test_a_released_path_is_still_a_real_home(path):
    module, _, name = f"hcol.{path}".partition(":")
    assert name in import_module(module).__all__
    assert f"{getattr(resolve_name(f'hcol.{path}'), '__module__', module)}.".startswith(
        (f"{module}.", "builtins.", "numba.")
    )


def test_public_docstrings_give_arguments_results_and_examples():
    shown = {id(DECLARED[name]) for name in names_in_the_manual()}
    shown |= {id(getattr(hcol, name)) for name in hcol.__all__}
    lacking = defaultdict(list)
    for name, public in DECLARED.items():
        if not getattr(public, "__module__", "").startswith("hcol") or not callable(public):
            continue
        text, function = public.__doc__ or "", inspect.unwrap(public)
        wanted = [r"\w+ \w+", *[">>> "] * (id(public) in shown)]
        if inspect.isfunction(function):
            signature = inspect.signature(function)
            wanted += [
                rf"(?ms)^ *Args:.*^[\w, *]*\b{each}\b[\w, ]*: " for each in signature.parameters
            ]
            wanted += ["(Returns|Yields):"] * (signature.return_annotation not in (None, "None"))
        lacking[name] += [pattern for pattern in wanted if not re.search(pattern, text)]
    assert {name: patterns for name, patterns in lacking.items() if patterns} == {}


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in [*(ROOT / "src").rglob("*.py"), *(ROOT / "processors").rglob("*.py")]:
        package = path.relative_to(ROOT).parts[1]
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(package)
    # The two studies know nothing of each other, and may each have their own `Training`.
    apart = ["hcol_hmumu", "hcol_holistic"]
    assert [name for name in homes if len(homes[name]) > 1 and sorted(homes[name]) != apart] == []
