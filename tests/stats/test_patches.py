import copy
import json

import pyhf
import pytest

import hcol
from bench.peers.pyhf_fits import modifier, sample, workspace
from hcol.cli.main import main
from hcol.engine.cluster import connect
from hcol.errors import InputError
from hcol.stats.limits import cls, upper_limit
from hcol.stats.patches import read_patches

RATE = modifier("rate", "normsys", {"lo": 0.9, "hi": 1.1})
BACKGROUND = workspace({"all": ([sample("background", [50, 20], RATE)], [52, 17])})


def signal(events):
    value = sample("signal", [events, events], modifier("mu", "normfactor"))
    return [{"op": "add", "path": "/channels/0/samples/0", "value": value}]


PATCHSET = {
    "metadata": {
        "references": {"hepdata": "ins1234567"},
        "description": "A grid.",
        "digests": {"sha256": pyhf.utils.digest(BACKGROUND)},
        "labels": ["mass"],
    },
    "patches": [
        {"metadata": {"name": "light", "values": [100]}, "patch": signal(12)},
        {"metadata": {"name": "heavy", "values": [900]}, "patch": signal(2)},
        {"metadata": {"name": "empty", "values": [5000]}, "patch": []},
    ],
    "version": "1.0.0",
}


@pytest.mark.parametrize("workers", [0, 1])
def test_each_patch_is_fitted_as_pyhf_applies_it(workers):
    before = copy.deepcopy([BACKGROUND, PATCHSET])
    with connect(workers) as client:
        fits = hcol.fit_patches(BACKGROUND, PATCHSET, mu=2, client=client)
    assert list(fits) == ["light", "heavy", "empty"]
    for name, mass in [("light", 100), ("heavy", 900)]:
        patched = pyhf.PatchSet(PATCHSET).apply(BACKGROUND, name)
        assert fits[name] == ({"mass": mass}, cls(patched, 2), upper_limit(patched), None)
    assert fits["empty"].cls is None
    assert "no sample has a modifier of that name" in fits["empty"].error
    assert before == [BACKGROUND, PATCHSET]


def test_a_blind_grid_observes_what_it_expects():
    found = hcol.fit_patches(BACKGROUND, {"a": signal(5)}, asimov=0, limit=False)["a"]
    assert found.cls.observed == pytest.approx(found.cls.expected[2])
    assert found.limit is None


def test_patches_that_do_not_belong():
    with pytest.raises(InputError, match="made for another workspace"):
        hcol.fit_patches(BACKGROUND | {"observations": [{"name": "all", "data": [1, 1]}]}, PATCHSET)
    for patches, message in [
        (PATCHSET | {"version": "2"}, "not a pyhf patchset"),
        ({"a": {"op": "add"}}, "not a JSON Patch"),
        (signal(1), "give each JSON Patch a name"),
        ([], "no patches"),
    ]:
        with pytest.raises(InputError, match=message):
            read_patches(BACKGROUND, patches)
    for operation in [{"op": "remove", "path": "/channels/7"}, {"op": "add"}, {"path": 3}]:
        assert "does not fit" in hcol.fit_patches(BACKGROUND, {"a": [operation]})["a"].error


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, content in {"w": BACKGROUND, "set": PATCHSET, "extra": signal(7)}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    command = ["fit", "w.json", "--patches", "set.json", "extra.json"]
    assert main([*command, "--limit", "--json", "grid.json"]) == 0
    assert "empty: no result" in capsys.readouterr().out
    grid = json.loads((tmp_path / "grid.json").read_text())
    assert list(grid) == ["light", "heavy", "empty", "extra"]
    assert grid["heavy"]["limit"]["observed"] == pytest.approx(
        6 * grid["light"]["limit"]["observed"], rel=1e-4
    )
    assert main([*command, "--only", "extra", "--cls"]) == 0
    assert f"{grid['extra']['cls']['observed']:.5g}" in capsys.readouterr().out
    assert main([*command, "--report"]) == main([*command, "--json", "set.json"]) == 1
    assert json.loads((tmp_path / "set.json").read_text()) == PATCHSET
