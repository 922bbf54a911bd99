import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import hcol

UPROOT = "columns/io/uproot_internals.py"
ROOT = Path(__file__).parents[1]
LAYERS = ["kernels", "columns", "jets", "stats", "learn", "simulate", "engine", "study"]
LAYERS += ["report", "cli"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def importers(library, folder="src"):
    paths = (ROOT / folder).rglob("*.py")
    found = (p for p in paths if any(f"{name}.".startswith(f"{library}.") for name in imports(p)))
    return {path.relative_to(ROOT / folder).as_posix() for path in found}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_up_the_layers(layer):
    allowed = [f"hcol/{later}/" for later in LAYERS[LAYERS.index(layer) :]]
    assert [
        p for p in importers(f"hcol.{layer}") if not p.startswith((*allowed, "hcol/__main__"))
    ] == []


def test_heavy_libraries_stay_in_their_layer():
    outside = {path for path in importers("torch") if not path.startswith("hcol/learn/")}
    assert outside == {"hcol/stats/dependence/tensors.py"}
    assert all(path.startswith("hcol/stats/") for path in importers("pyhf"))
    assert not any(
        path.startswith("hcol/kernels/") for path in importers("awkward") | importers("coffea")
    )
    assert not importers("hcol_hmumu") | importers("hcol_holistic")


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import hcol", {"numpy", "numba", "torch", "coffea"}),
        ("from hcol.cli.main import main; main(['--help'])", {"numpy", "torch", "coffea"}),
        (
            "from hcol.cli.main import main; main(['settings', 'hmumu'])",
            {"numba", "torch", "coffea"},
        ),
        ("import hcol; hcol.distance_correlation, hcol.jet_substructure", {"torch", "coffea"}),
    ],
)
def test_only_what_is_used_is_imported(code, unwanted):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert unwanted.isdisjoint(output.stdout.splitlines()[-1].split())


def test_the_public_names():
    promised = {
        *("distance_correlation", "distance_covariance", "independence_test", "DisCoLoss"),
        *("jet_substructure", "read_particles", "ParticleNet", "Scorer", "run", "fit"),
    }
    assert promised <= set(hcol.__all__)
    assert all(callable(getattr(hcol, name)) for name in hcol.__all__)


@pytest.mark.parametrize("folder", ["src", "processors", "tests"])
def test_no_folder_is_a_heap(folder):
    sizes = Counter(path.parent for path in (ROOT / folder).rglob("*.py"))
    assert max(sizes.values()) <= 21, sizes.most_common(1)


@pytest.mark.parametrize(
    ("private", "home"),
    [
        (r"coffea\.nanoevents\.(mapping|util|factory)", "engine/coffea_events.py"),
        (
            r"dask_scheduler|client\.sync|scheduler\.(workers|loop)",
            "engine/cluster/dask_internals.py",
        ),
        (r"uproot\.(compression|deserialization|models?|source|_|Cursor)", UPROOT),
        (r"read_locator|class_named|get_uncompressed_chunk_cursor|\.context\[", UPROOT),
        (r"numba\.core|\b_nrt\b|_overload_func", "kernels/numba_internals.py"),
        (r"awkward\._|ak\._|_reconstitute", "engine/awkward_internals.py"),
        (r"cloudpickle\.cloudpickle|reducer_override", "engine/processor_copies.py"),
    ],
)
def test_a_librarys_private_names_are_used_in_one_file(private, home):
    paths = [*(ROOT / "src").rglob("*.py"), *(ROOT / "processors").rglob("*.py")]
    users = [path for path in paths if re.search(private, path.read_text(encoding="utf-8"))]
    assert users == [ROOT / "src/hcol" / home]


def test_only_hcols_own_processes_tune_their_memory():
    assert importers("hcol.allocator") == {"hcol/cli/main.py", "hcol/engine/cluster/connecting.py"}
