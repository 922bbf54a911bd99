import json
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from hcol.cli.main import main
from hcol.errors import UnavailableError
from hcol.kernels.device import require_device
from hcol.study import SkimmedSamples
from hcol_hmumu.features import FEATURES

WIDE = ["--set", "selection.mass_window=[50,200]"]


def skim(path, out, *options):
    return main(["skim", "hmumu", str(path), "--out", str(out), "--workers", "0", *options])


def rows(out):
    parts = sorted(out.glob("events/**/*.parquet"))
    return pq.read_table(parts, partitioning=None).to_pydict()


@pytest.mark.parametrize("name", ["nano_dy.root", "nano_dy_rntuple.root", "nano_dy.parquet"])
def test_skim_gives_the_known_masses(data, tmp_path, capsys, name):
    assert skim(data / "nanoaod" / name, tmp_path, *WIDE, "--chunk-size", "13") == 0
    np.testing.assert_allclose(
        sorted(rows(tmp_path)["mass"]), [87.968, 89.102, 90.375, 94.603], atol=1e-3
    )
    summary = json.loads((tmp_path / "summary.json").read_bytes())
    assert (summary["events_read"], summary["events_selected"]) == (40, 4)
    assert summary["sum_weights"] == pytest.approx(578_762.44)
    assert "Selected 4 of 40 events" in capsys.readouterr().out


def test_a_cache_is_asked_for_by_an_option_or_a_setting(data, tmp_path, monkeypatch):
    path, study = data / "nanoaod/nano_dy.root", tmp_path / "own.yaml"
    assert skim(path, tmp_path / "first", "--cache", str(tmp_path / "columns"), *WIDE) == 0
    study.write_text("{study: hmumu, cache: columns, selection: {mass_window: [90, 200]}}")
    monkeypatch.setattr("hcol.columns.io.cached_sources.open_source", None)
    assert main(["skim", str(study), str(path), f"--out={tmp_path}/second", "--workers=0"]) == 0
    assert sorted(rows(tmp_path / "second")["mass"]) == pytest.approx([90.375, 94.603], abs=1e-3)
    assert skim(path, tmp_path / "third", "--cache", str(tmp_path), "--cache-gb", "0") != 0


def test_a_changed_cut_replaces_the_skim(data, tmp_path):
    path = data / "nanoaod/nano_dimuon.root"
    skim(path, tmp_path, *WIDE)
    assert rows(tmp_path)["weight"] == [1, 1, 1, 1]
    skim(path, tmp_path, *WIDE, "--set", "selection.muon_pt=45")
    assert rows(tmp_path)["weight"] == []


def test_delphes_feeds_the_substructure_on_a_local_cluster(data, tmp_path):
    path = data / "delphes/cms_ggH_mumu.root"
    assert main(["skim", "hmumu", str(path), "--out", str(tmp_path), "--workers", "1"]) == 0
    skimmed = rows(tmp_path)
    assert set(FEATURES["J"][2]) <= set(skimmed)
    assert (np.array(skimmed["jet1_c1"]) > 0).sum() > 30
    assert np.median(skimmed["mass"]) == pytest.approx(125, abs=1)


@pytest.mark.parametrize(
    ("name", "options", "named"),
    [
        ("scouting_nano.root", [], ["scouting_nano.root", "Muon_pt"]),
        ("absent.root", [], ["absent.root"]),
        ("nano_dy.root", ["--set", "features=J"], ["nano_dy.root", "constituents"]),
        ("nano_dy.root", ["--set", "selection.muon=3"], ["'muon'", "nearest valid key"]),
        ("nanoAOD_2015_CMS_Open_Data_ttbar.root", [], ["btagDeepFlavB", "branches.b_tag"]),
    ],
)
def test_bad_input_gets_one_line_and_no_output(data, tmp_path, capsys, name, options, named):
    assert skim(data / "nanoaod" / name, tmp_path / "out", *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert all(word in line for word in named)
    assert not list(tmp_path.glob("out/[!.]*"))


def test_cuda_where_there_is_none_is_refused_at_once(tmp_path, capsys):
    try:
        require_device("cuda")
    except UnavailableError:
        assert main(["run", "hmumu", "--device", "cuda", "--out", str(tmp_path / "out")]) == 1
        assert "cuda" in capsys.readouterr().err.lower()
        assert not (tmp_path / "out").exists()
    else:
        pytest.skip("this machine has a GPU")


def test_a_selection_wider_than_what_is_generated_is_refused(tmp_path, capsys):
    assert main(["run", "hmumu", "--out", str(tmp_path / "out"), *WIDE]) == 1
    assert "samples.DY.generator.lepton_filter" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_inspect_says_what_a_file_can_feed(data, capsys):
    assert main(["inspect", str(data / "nanoaod/nano_dy.root")]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Events 40", "Sum of weights 578,762.44 (genWeight)", "hmumu S features yes"} <= set(
        lines
    )
    assert any(line.startswith("hmumu J features no: ") for line in lines)
    assert any("850,098 events" in line for line in lines)


@pytest.mark.parametrize(
    ("file", "said"),
    [
        ("nanoaod/nano_dy.root", r"Format +TTree Events\n.*\nBranches +1,499"),
        ("nanoaod/nano_dimuon.root", "no generator weight, as in data"),
        ("delphes/cms_ggH_mumu.root", r"Sum of weights +300 "),
        ("nanoaod/scouting_nano.root", "hmumu S features +no: .*Muon_pt"),
    ],
)
def test_inspect_gives_the_facts_and_the_problems(data, capsys, file, said):
    assert main(["inspect", str(data / file)]) == 0
    assert re.search(said, capsys.readouterr().out)


def test_every_line_of_settings_can_be_set(capsys):
    main(["settings", "hmumu"])
    listing = capsys.readouterr().out
    overrides = [f"--set={line.split('  # ')[0].strip()}" for line in listing.splitlines()]
    assert "--set=selection.muon_pt=20.0" in overrides
    assert main(["settings", "hmumu", "--preset", "full", *overrides]) == 0
    assert capsys.readouterr().out == listing


def test_init_prints_a_file_that_loads(tmp_path, capsysbinary):
    main(["init", "hmumu"])
    (tmp_path / "mine.yaml").write_bytes(capsysbinary.readouterr().out)
    assert main(["settings", str(tmp_path / "mine.yaml")]) == 0
    assert b"luminosity_fb=137" in capsysbinary.readouterr().out


def test_each_preset_has_its_own_default_folder(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for preset in ("quick", "smoke"):
        main(["skim", "hmumu", f"{data}/nanoaod/nano_dy.root", "--workers=0", "--preset", preset])
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["hmumu", "hmumu-smoke"]


def test_a_changed_input_or_correction_file_reaches_a_moved_study(data, tmp_path):
    folder = tmp_path / "study"
    folder.mkdir()
    for name, source in [("H", "pfnano"), ("DY", "nano_dy"), ("data", "nano_dimuon")]:
        shutil.copyfile(data / f"nanoaod/{source}.root", folder / f"{name}.root")
    (folder / "mask.json").write_text('{"315267": [[1, 999]]}')
    (folder / "own.yaml").write_text("""
        study: hmumu
        selection: {mass_window: [50, 200]}
        corrections: {lumi_mask: mask.json}
        samples:
          H: {role: signal, files: H.root, cross_section_pb: 1, sum_weights: events}
          DY: {role: background, files: DY.root, cross_section_pb: 1, sum_weights: events}
          data: {role: data, files: data.root}
        """)

    def selected():
        options = [f"--out={folder}/out", "--workers=0", "--until=skim"]
        assert main(["run", str(folder / "own.yaml"), *options]) == 0
        skimmed = SkimmedSamples(folder / "out")
        return skimmed.samples["DY"].events_selected, skimmed.count("data")

    assert selected() == (4, 4)
    folder = folder.rename(tmp_path / "moved")
    assert selected() == (4, 4)
    (folder / "mask.json").write_text('{"315267": [[998,999]]}')
    assert selected() == (4, 0)
    shutil.copyfile(data / "nanoaod/nano_tt_v12.root", folder / "DY.root")
    assert selected()[0] != 4


def test_given_files_are_refused_before_others_are_generated(data, tmp_path, capsys):
    given = f"samples.DY={{files: {data}/nanoaod/scouting_nano.root, cross_section_pb: 1}}"
    options = ["--set=samples.DY=null", f"--set={given}", "--set=samples.DY.role=background"]
    options += ["--set=features=[S]", "--preset=smoke", "--until=skim"]
    assert main(["run", "hmumu", f"--out={tmp_path}", "--workers=0", *options]) == 1
    assert "lacks the branches Muon_pt" in capsys.readouterr().err
    assert not (tmp_path / "samples").exists()
