import json

import fsspec
import pytest

from hcol.engine.inputs.filesets import load_fileset
from hcol.errors import InputError


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("b.root", "a [1].root", "deep/c.parquet", "deep/notes.txt", ".hidden/d.root"):
        (tmp_path / "é data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "é data" / name).touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path / "é data"


def listed(inputs, home, dataset="input"):
    files = load_fileset(inputs)[dataset].files
    return [(file.path.removeprefix(f"{home}/"), file.tree) for file in files]


@pytest.mark.parametrize(
    ("inputs", "names"),
    [
        ("é data", ["a [1].root", "b.root", "deep/c.parquet"]),
        ("é data/*.root", ["a [1].root", "b.root"]),
        ("**/*.parquet", ["deep/c.parquet"]),
        (["é data/b.root", "é data/a [1].root"], ["b.root", "a [1].root"]),
    ],
)
def test_paths_globs_and_folders(home, inputs, names):
    assert listed(inputs, home) == [(name, None) for name in names]


@pytest.mark.parametrize(
    "entry",
    [
        ["b.root:T"],
        {"files": ["b.root"], "treename": "T"},
        {"files": {"b.root": "T"}, "metadata": {"year": 2018}},
        {"files": {"b.root": {"object_path": "T", "steps": [[0, 4], [4, 9]], "num_entries": 9}}},
    ],
)
def test_coffeas_forms_in_a_file_as_an_editor_saves_it(home, entry):
    text = json.dumps({"é": entry}, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (home / "set.json").write_bytes(text.encode("utf-8-sig"))
    assert listed("é data/set.json", home, "é") == [("b.root", "T")]
    assert load_fileset(load_fileset(home / "set.json")) == load_fileset(home / "set.json")


def test_a_relative_path_in_a_fileset_must_not_be_ambiguous(home):
    (home / "set.json").write_text('{"a": ["é data/b.root", "deep/c.parquet"]}', encoding="utf-8")
    assert listed(home / "set.json", home, "a") == [("b.root", None), ("deep/c.parquet", None)]
    (home.parent / "deep").mkdir()
    (home.parent / "deep/c.parquet").touch()
    with pytest.raises(InputError, match="both beside the fileset and here"):
        load_fileset(home / "set.json")


@pytest.mark.parametrize(
    "inputs", ["é data", "é data/**/*[t]", "é data/**/**/*.[rp]*", "é data/*[tpe]", "é*"]
)
def test_loops_of_links_are_listed_once(home, inputs):
    (home / "deep/notes.txt").unlink()
    for link, target in {
        "here": ".",
        "deep/up": "..",
        "deep/top": "../..",
        "cheap": "deep",
    }.items():
        (home / link).symlink_to(target)
    (home.parent / "other sample.root").touch()
    assert listed(inputs, home) == [(n, None) for n in ("a [1].root", "b.root", "deep/c.parquet")]


def test_links_to_other_folders_are_followed_once_however_many_lead_there(tmp_path):
    for level in range(30):
        (tmp_path / f"{level}").mkdir()
        for link in "ab":
            (tmp_path / f"{level}" / link).symlink_to(f"../{level + 1}")
    (tmp_path / "29/last.root").touch()
    for inputs in ("0", "0/**/*.root"):
        assert listed(tmp_path / inputs, tmp_path) == [("0/" + "a/" * 29 + "last.root", None)]


def test_urls_are_listed_with_their_protocol(tmp_path):
    folder = f"memory://{tmp_path.name}/"
    for name in ("a.root", "b.txt"):
        fsspec.filesystem("memory").pipe(folder + name, b"")
    assert listed(folder, "") == listed(folder + "*.root", "") == [(folder + "a.root", None)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"a": ["x.root"], "a": ["y.root"]}', "'a' appears 2 times"),
        ('{"a": {"files": {"x.root": "T", "x.root": "T"}}}', "'x.root' appears 2 times"),
        ('{"a": {"files": {"x.root": {"steps": [[0, 4], [3, 9]]}}}}', "they overlap"),
        ('{"a": {"files": ["x.root"], "metadata": {"dataset": 1}}}', "coffea reserves"),
        ('{"a": {"file": ["x.root"]}}', "has no `files`"),
        ('{"a": {"files": "x", "metadata": {"m": ' + "[" * 20 + "]" * 20 + "}}}", "20 levels"),
        ('{"a": ["~no one/*.root"]}', "matches no"),
        ('{"a": []}', "has no files"),
        ('{"a": [3]}', "not 3"),
        ('{"a": ["*.nothing"]}', "matches no"),
        ('["x.root"]', "should look like"),
        ('{"a": ', "line 1"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_fileset_is_named_with_its_fault(tmp_path, text, complaint):
    (tmp_path / "set.json").write_text(text)
    with pytest.raises(InputError, match=f"set.json.*{complaint}"):
        load_fileset(tmp_path / "set.json")
