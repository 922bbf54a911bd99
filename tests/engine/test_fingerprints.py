import os
import subprocess
import sys

import awkward as ak
import numpy as np
import pytest

from hcol.engine.fingerprints import fingerprint, input_fingerprint, rows_fingerprint
from hcol.engine.loaded_code import LoadedCode
from hcol.engine.source_code import code_fingerprint
from hcol.errors import InputError
from hcol.settings import Settings


class Cuts(Settings):
    pt: float = 20.0


def test_different_values_differ():
    large = np.zeros(5000)
    values = [None, 1, 1.0, True, "1", b"1", [1], [[1]], {1}, {1: 1}, ["a", "b"], ["ab"], Cuts()]
    values += [Cuts(pt=45), large, large.astype("f4"), large.reshape(2, -1), np.eye(1, 5000, 2500)]
    values += [np.eye(1, 5000, 2501), lambda x: x + 1, lambda x: x + 2]
    assert len(set(map(fingerprint, values))) == len(values)
    assert fingerprint(Cuts()) == fingerprint(Cuts(pt=20))


def test_another_process_agrees_and_imports_nothing_heavy():
    script = """
import sys
from hcol.engine import locks
from hcol.engine.skims import reading as skim_folders
from hcol.engine.fingerprints import fingerprint
from hcol.engine.source_code import code_fingerprint
print(fingerprint({"b", "a", "c"}, {"k": (1.5,)}), code_fingerprint("hcol.engine.skims.writing"))
assert not {"coffea", "torch", "uproot", "distributed", "numba"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    theirs = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    ours = [
        fingerprint({"a", "c", "b"}, {"k": (1.5,)}),
        code_fingerprint("hcol.engine.skims.writing"),
    ]
    assert theirs.split() == ours


def test_the_hash_that_seeds_the_generators_is_that_of_the_first_release():
    assert fingerprint("ggH", 1) == "d4932a9bb332f28b4390e08c"


def test_objects_that_refer_to_each_other_are_each_walked_once():
    class Region:
        walks = 0

        def __getstate__(self):
            Region.walks += 1
            return vars(self)

    regions = [Region() for _ in range(30)]
    for region in regions:
        region.others = [other for other in regions if other is not region]
    before = fingerprint(regions)
    assert Region.walks == 30
    regions[17].cut = 1
    assert fingerprint(regions) != before


def test_rows_count_however_they_are_divided(tmp_path):
    def key(rows, *cuts):
        paths = [tmp_path / f"{index}.parquet" for index in range(len(cuts) + 1)]
        for path, start, stop in zip(paths, [0, *cuts], [*cuts, None], strict=True):
            ak.to_parquet(rows[start:stop], path, extensionarray=False)
        return rows_fingerprint(paths)

    rows = ak.Array({"pass": [True, False, True], "jets": [[{"pt": 1.0}, {"pt": 2.0}], [], []]})
    moved = ak.with_field(rows, ak.Array([[{"pt": 1.0}], [{"pt": 2.0}], []]), "jets")
    assert key(rows) == key(rows, 1) == key(rows, 0, 2)
    assert len({key(rows), key(moved), key(rows[::-1])}) == 3


def test_a_library_reinstalled_under_the_same_version_counts(tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    (tmp_path / "stage.py").write_text("import my_tools")
    script = "from hcol.engine.source_code import *; print(code_fingerprint('stage'))"
    command = [sys.executable, "-c", f"import sys; sys.path.append({str(library)!r}); {script}"]
    seen = set()
    for cut in (20, 50):
        (library / "my_tools.py").write_text(f"PT = {cut}")
        seen.add(subprocess.check_output(command, cwd=tmp_path))
    assert len(seen) == 2


def test_a_method_that_only_shares_the_name_is_no_fingerprint():
    class Molecule:
        def __init__(self, atoms):
            self.atoms = atoms

        def fingerprint(self, radius):
            raise NotImplementedError

    assert fingerprint(Molecule(1)) == fingerprint(Molecule(1)) != fingerprint(Molecule(2))


def test_a_path_counts_by_its_content(tmp_path):
    seen = {fingerprint(tmp_path / "model")}
    for content in ("one", "two", "one"):
        (tmp_path / "model").write_text(content)
        seen.add(fingerprint(tmp_path / "model"))
    assert len(seen) == 3


def test_code_counts_through_imports_inside_functions(tmp_path, monkeypatch):
    package = tmp_path / "some_analysis"
    package.mkdir()
    (package / "__init__.py").write_text("raise SystemExit('imported')")
    (package / "main.py").write_text("def f():\n    from . import cuts")
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    for name, text in [("cuts", "PT = 20"), ("plots", "COLOUR = 1"), ("cuts", "PT = 45.0")]:
        (package / f"{name}.py").write_text(text)
        seen.append(code_fingerprint("some_analysis.main"))
    assert seen[0] == seen[1] != seen[2]
    with pytest.raises(InputError, match=r"some_analysis\.absent"):
        code_fingerprint("some_analysis.absent")


def test_a_notebooks_processor_counts_by_its_bytecode_and_the_globals_it_uses():
    cell = """
CUTS, pt = {"pt": 20}, "a plot"
def passing(events): return events.pt > CUTS["pt"]
class Mine:
    _scale = 2
    def process(self, events): return self._scale * passing(events)
"""

    def key(text):
        namespace = {"__name__": "__main__"}
        exec(text, namespace)
        return LoadedCode(namespace["Mine"]()).code

    assert key(cell) == key("\n\n" + cell.replace("a plot", "another"))
    edits = [("20", "45"), (">", "<"), ("= 2\n", "= 3\n"), ("*", "+")]
    assert len({key(cell), *(key(cell.replace(*edit)) for edit in edits)}) == 5


@pytest.mark.parametrize(
    "config",
    [
        "argparse.Namespace(pt=CUT, resume=RESUME)",
        "dataclasses.make_dataclass('Cuts', ['pt'], slots=True)(CUT)",
        "attrs.make_class('Cuts', ['pt'], frozen=True)(CUT)",
        "pydantic.create_model('Cuts', pt=int)(pt=CUT)",
    ],
)
def test_a_cut_in_a_scripts_configuration_counts(config):
    def key(cut, resume):
        namespace = {"__name__": "__main__", "CUT": cut, "RESUME": resume}
        source = f"CUTS = {config}\ndef passing(events): return events.pt > CUTS.pt"
        exec(f"import argparse, attrs, dataclasses, pydantic\n{source}", namespace)
        return LoadedCode(namespace["passing"]).code

    assert key(20, False) == key(20, True) != key(50, True)


def test_input_counts_by_its_files(tmp_path):
    seen = []
    for name, content in [("a.root", "1"), ("notes.txt", ""), ("b.root", "1"), ("a.root", "22")]:
        (tmp_path / name).write_text(content)
        seen.append(input_fingerprint(tmp_path))
    assert seen[0] == seen[1] and len(set(seen)) == 3
