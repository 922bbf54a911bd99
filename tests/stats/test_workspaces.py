import contextlib
import json
import random

import pyhf
import pytest

import hcol
from bench.peers.pyhf_fits import modifier
from hcol import files
from hcol.errors import HcolError, InputError
from hcol.stats import workspaces
from hcol.stats.workspaces import load_workspace
from tests.stats.random_workspaces import counting, random_workspace

GOOD = json.dumps(counting([5], [50], None, modifier("é", "normsys", {"lo": 0.9, "hi": 1.1})))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reads_files_as_editors_save_them(tmp_path, encoding):
    path, content = tmp_path / "mon modèle.json", json.loads(GOOD)
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert load_workspace(path) == content


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not UTF-8 JSON"),
        (GOOD[:-9], "not UTF-8 JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"a":' * 50 + "1" + "}" * 50, "'channels' is a required property"),
        ("[]", "not a list"),
        ("{}", "'channels' is a required property"),
        (GOOD.replace('"lo"', '"hi"'), "key 'hi' appears 2 times"),
        (GOOD.replace("[50.0]", "[NaN]"), r"samples\[1\].data: not a flat list of finite"),
        (GOOD.replace("[50.0]", '[1, "2"]'), "not a flat list"),
        (GOOD.replace("[50.0]", "[1, [2]]"), "not a flat list"),
        (GOOD.replace("[50.0]", "[1, 2]"), "sample 'background' has 2 bins, but 1 are observed"),
        (GOOD.replace("0.9", "1e999"), "lo: not a finite number"),
        (GOOD.replace("0.9", "9" * 400), "not a finite number"),
        (GOOD.replace("0.9", "0"), "must be positive"),
        (GOOD.replace("normsys", "normsis"), r"\['background'\].modifiers\['é'\]: not a modifier"),
        (GOOD.replace('"signal"', '"background"'), "sample 'background' appears 2 times"),
        (GOOD.replace('"all"', '"other"', 1), "'other' has no entry in observations"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    path = tmp_path / "model.json"
    path.write_text(text)
    with pytest.raises(InputError, match=f"model.json: .*{message}") as error:
        load_workspace(path)
    assert "\n" not in str(error.value)


def test_absent_and_oversized_files(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    with pytest.raises(InputError, match="No such file"):
        load_workspace(path)
    path.write_text(GOOD)
    monkeypatch.setattr(workspaces, "MAX_BINS", 0)
    with pytest.raises(InputError, match="more bins than the limit"):
        load_workspace(path)
    monkeypatch.setattr(files, "MAX_JSON_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        load_workspace(path)


@pytest.mark.parametrize(
    ("modifiers", "parameters", "message"),
    [
        ([], [{"name": "mu", "fixed": True}], "'mu' is fixed"),
        ([], [{"name": "mu", "inits": [20]}], "within bounds"),
        ([], [{"name": "mu", "bounds": [[3]]}], "bounds"),
        ([], [{"name": "mu", "sigmas": [1]}], "sigmas"),
        ([], [{"name": "mu"}, {"name": "mu"}], "twice"),
        ([modifier("lumi", "lumi")], [], "'lumi' needs 1 bounds"),
        ([modifier("mu", "shapesys", [1])], [], "mu"),
    ],
)
def test_bad_parameters(modifiers, parameters, message):
    with pytest.raises(InputError, match=message):
        hcol.fit(counting([5], [50], None, *modifiers, parameters=parameters))


def test_unknown_parameter_of_interest_and_negative_counts():
    with pytest.raises(InputError, match=r"'nu'.*nearest are \['mu'\]"):
        hcol.fit(counting([5], [50]), poi="nu")
    with pytest.raises(InputError, match="cannot be negative"):
        hcol.fit(counting([5], [50], [-1]))


def places(node):
    for key, value in list(node.items() if isinstance(node, dict) else enumerate(node)):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


def test_whatever_pyhfs_schema_refuses_is_refused_by_name():
    """Any one part of a workspace is replaced, removed or joined by another."""
    text, rng = json.dumps(random_workspace(0, bins=1)), random.Random(0)
    for _ in range(400):
        spec = json.loads(text)
        node, key = rng.choice(list(places(spec)))
        value = rng.choice([None, "lumi", 0.5, [], {}, [0.5], [[0.5]], {"a": 1}, "remove", "add"])
        if value == "remove":
            del node[key]
        elif value == "add" and isinstance(node, dict):
            node["more"] = 1
        else:
            node[key] = value
        with contextlib.suppress(HcolError):
            hcol.fit(spec)
            pyhf.schema.validate(spec, "workspace.json")
