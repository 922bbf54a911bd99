from pathlib import Path

import pytest

from hcol.engine.inputs.filesets import load_fileset
from hcol.errors import InputError
from hcol.study import sample_fileset
from hcol.study.definition import find_study, study_names
from hcol.study.study_file import MAX_BYTES, load_study, parse_yaml

OWN = """\
study: hmumu
luminosity_fb: 1e-3
samples:
  2018: {role: signal, files: "résumé 1.root", cross_section_pb: 2.5e2}
  no: {role: background, files: ["root://host//b.root", /abs/c.root], cross_section_pb: 010}
corrections: {lumi_mask: masks/golden.json}
"""


def saved(folder, text, encoding="utf-8"):
    path = folder / "my study.yaml"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("preset", ["smoke", "quick", "full"])
@pytest.mark.parametrize("name", study_names())
def test_the_file_that_init_prints_means_the_same_as_the_name(tmp_path, name, preset):
    path = saved(tmp_path, find_study(name).defaults.read_text(encoding="utf-8"))
    assert load_study(path, preset)[1] == load_study(name, preset)[1]


def test_values_are_read_as_people_mean_them(tmp_path):
    _, settings = load_study(saved(tmp_path, OWN))
    assert settings.luminosity_fb == 0.001
    assert list(settings.samples) == ["2018", "no"]
    assert [sample.cross_section_pb for sample in settings.samples.values()] == [250, 10]
    assert settings.samples["2018"].files == (str(tmp_path / "résumé 1.root"),)
    assert settings.samples["no"].files == ("root://host//b.root", "/abs/c.root")
    assert settings.corrections.lumi_mask == tmp_path / "masks/golden.json"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_how_a_file_was_saved_changes_nothing(tmp_path, encoding, newline):
    clean = load_study(saved(tmp_path, OWN))[1]
    assert load_study(saved(tmp_path, OWN.replace("\n", newline), encoding))[1] == clean


def test_set_beats_the_preset_which_beats_the_file(tmp_path):
    path = saved(tmp_path, "study: hmumu\ntraining: {folds: 5, seed: 7}\nsimulation: {scale: 3}")
    assert load_study(path)[1].training.folds == 5
    _, settings = load_study(
        path, "smoke", ["simulation.scale=2", "selection.mass_window=[50,200]"]
    )
    assert (settings.training.folds, settings.training.seed) == (2, 7)
    assert (settings.simulation.scale, settings.selection.mass_window) == (2, (50, 200))


def test_a_typed_path_is_relative_to_the_working_directory(tmp_path):
    _, settings = load_study(saved(tmp_path, OWN), overrides=["samples.2018.files=here.root"])
    assert settings.samples["2018"].files == (str(Path.cwd() / "here.root"),)


def test_null_removes_a_sample():
    assert list(load_study("hmumu", overrides=["samples.tt=null"])[1].samples) == [
        "ggH",
        "VBF",
        "DY",
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "selection.muon_pT=25",
            "selection: unknown key 'muon_pT'.*nearest valid key is 'muon_pt'",
        ),
        ("selektion.muon_pt=25", "'selektion'.*'selection'"),
        ("selection.muon_pt=fast", "selection.muon_pt: .*number.*'fast'"),
        ("selection.muon_pt=-1", "selection.muon_pt: .*greater than or equal to 0"),
        ("selection.muon_pt=true", "muon_pt cannot be true"),
        ("selection.muon_pt=nan", "selection.muon_pt: .*finite"),
        ("selection.muon_pt=2,5", "selection.muon_pt: .*'2,5'"),
        ("selection.mass_window=[150,110]", "mass_window must go from low to high"),
        ("training.discriminators=[bdt,dnm]", "training.discriminators.1: .*'dnn'.*'dnm'"),
        ("samples.DY.files=a.root", "samples.DY: .*needs `cross_section_pb`"),
        ("samples={a/b: {role: data, files: a.root}}", "a/b"),
        ("study=holistic", "no preset or --set can change it"),
        ("selection.muon_pt", "is not KEY=VALUE"),
        ("selection.mass_window=[50,", "--set selection.mass_window"),
    ],
)
def test_a_bad_setting_is_named_in_one_line(override, message):
    with pytest.raises(InputError, match=message) as caught:
        load_study("hmumu", overrides=[override])
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "study: hmumu\nluminosity_fb: 1\nluminosity_fb: 2",
            "line 3: .*'luminosity_fb' is repeated",
        ),
        ("luminosity_fb: 1", "must name its study"),
        ("study: hmumuu", "no study named 'hmumuu'.*hmumu"),
        ("", "must hold `key: value` lines"),
        ("study: hmumu\nselection:\n\tmuon_pt: 1", "line 3"),
        ("study: !!python/object/apply:os.getcwd []", "line 1"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_study(saved(tmp_path, text))


def test_other_faults_are_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: No such file"):
        load_study(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match=r"no preset 'fast'.*smoke"):
        load_study("hmumu", "fast")
    with pytest.raises(InputError, match="not UTF-8"):
        load_study(saved(tmp_path, OWN, "latin-1"))


@pytest.mark.parametrize(
    "text",
    [
        "[" * 100_000,
        "a: &a [*a]",
        "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "#" * (MAX_BYTES + 1),
    ],
    ids=["deep", "endless", "doubling", "large"],
)
def test_a_document_beyond_the_limits_is_refused(text):
    with pytest.raises(InputError, match=r"^study.yaml( is (beyond|larger)|.*maximum nesting)"):
        parse_yaml(text, "study.yaml")


def test_a_glob_works_from_a_folder_with_brackets_in_its_name(tmp_path):
    folder = tmp_path / "run [2018]"
    folder.mkdir()
    (folder / "a.root").touch()
    _, settings = load_study(saved(folder, OWN.replace("résumé 1", "*")))
    (file,) = load_fileset(settings.samples["2018"].files)["input"].files
    assert file.path == str(folder / "a.root")


def test_only_data_may_join_the_datasets_of_a_fileset(tmp_path):
    (tmp_path / "all.json").write_text('{"DY": ["a.root"], "tt": ["b.root"]}')
    own = f"samples.own={{files: '{tmp_path}/all.json', role: "

    def fileset(rest):
        sample = load_study("hmumu", overrides=[own + rest])[1].samples["own"]
        return sample_fileset({"own": sample}, tmp_path)

    assert fileset("data}")
    with pytest.raises(InputError, match=r"samples\.own\.files holds the datasets DY, tt"):
        fileset("signal, cross_section_pb: 1}")


def test_the_runs_tree_cannot_normalise_another_weight():
    with pytest.raises(InputError, match=r"sums genWeight, but branches\.weight is LHEWeight"):
        load_study("hmumu", overrides=["samples.DY.sum_weights=runs", "branches.weight=LHEWeight"])


def test_a_merged_mapping_may_override_a_key():
    text = "base: &b {k: 1}\ndeep: {er: &x {<<: *b, k: 2}}\nuser: {<<: *x}"
    assert parse_yaml(text, "study.yaml")["user"] == {"k": 2}


def test_a_block_that_is_commented_out_changes_nothing(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("study: hmumu\nselection:\n  # muon_pt: 3\ntraining:\n  bdt:\n")
    assert load_study(path)[1] == load_study("hmumu")[1]
