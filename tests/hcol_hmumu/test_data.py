"""Overlapping and blinded data, from a study file to its histograms."""

import json
import re

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot
import yaml

from hcol.cli.main import main
from hcol.engine.stored_outputs import load_output
from hcol.study import SkimmedSamples
from hcol_hmumu.settings import HmumuSettings


def dimuons(path, numbers, mass, *, simulated=False, without=()):
    """Events with two muons back to back, so that each has half the mass as its pT."""
    size = len(numbers)

    def objects(count, **fields):
        columns = {name: np.broadcast_to(own, (size, count)).copy() for name, own in fields.items()}
        return ak.from_regular(ak.zip(columns))

    branches = {
        "run": np.full(size, 5, np.uint32),
        "luminosityBlock": np.ones(size, np.uint32),
        "event": np.array(numbers, np.uint64),
        "Muon": objects(
            2,
            pt=np.reshape(mass, (-1, 1)) / 2,
            eta=0.0,
            phi=[0, np.pi],
            charge=[1, -1],
            mediumId=True,
            pfRelIso04_all=0.0,
        ),
        "Electron": objects(1, pt=5.0, eta=0.0, cutBased=0),
        "Jet": objects(1, pt=5.0, eta=0.0, phi=1.0, mass=1.0, btagDeepFlavB=0.0),
    } | ({"genWeight": np.ones(size)} if simulated else {})
    branches = {name: own for name, own in branches.items() if name not in without}
    with uproot.recreate(path) as file:
        types = {name: ak.type(own).content for name, own in branches.items()}
        file.mktree("Events", types).extend(branches)
    return path.name


def run(folder, until, *options, **data):
    rng = np.random.default_rng(0)
    masses = {"signal": rng.normal(125, 2, 300), "background": rng.uniform(110, 150, 300)}
    samples = {
        role: {
            "role": role,
            "cross_section_pb": 1,
            "files": dimuons(folder / f"{role}.root", np.arange(300) // 2, mass, simulated=True),
        }
        for role, mass in masses.items()
    } | {name: {"role": "data", "files": files} for name, files in data.items()}
    study = {
        "study": "hmumu",
        "samples": samples,
        "training": {"discriminators": "bdt"},
        "fit": {"blind_window": [120, 130]},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    command = ["run", str(folder / "study.yaml"), "--preset=smoke", "--workers=0", *options]
    return main([*command, f"--out={folder / 'out'}", f"--until={until}"])


def masses(folder, sample):
    mass = pq.read_table(folder / "out/skim/events" / sample)["mass"].to_numpy()
    return dict(zip(*np.unique(mass.round(), return_counts=True), strict=True))


def test_data_count_once_and_no_total_leaves_the_skim(tmp_path, capsys):
    # Events 0 to 98 fail the selection in the first dataset only.
    single = dimuons(
        tmp_path / "single.root", range(1234), np.where(np.arange(1234) < 99, 90, 125.0)
    )
    double = dimuons(tmp_path / "double.root", range(1777), 140.0)
    lost = dimuons(tmp_path / "lost.root", range(5000, 6543), 125.0)
    with uproot.open(tmp_path / lost) as file:
        start = int(file["Events"]["Muon_pt"].member("fBasketSeek")[0])
    with (tmp_path / lost).open("r+b") as stream:
        stream.seek(start + 90)
        stream.write(b"\xff" * 40)
    (tmp_path / "first.json").write_text(json.dumps({"SingleMuon": [single]}))
    assert run(tmp_path, "fill", "--skip-bad-files", Run=["first.json", double, lost]) == 0

    out = tmp_path / "out"
    assert masses(tmp_path, "Run") == {125: 1135, 140: 642}
    assert sum(masses(tmp_path, "background").values()) == 300
    assert pq.read_table(out / "scores/events/Run").num_rows == 1777
    assert load_output(out / "histograms/mass.hcol")["bdt_S"]["Run", ...].sum().value == 642
    assert SkimmedSamples(out).count("data") == 1777

    printed = capsys.readouterr()
    assert "lost.root" in printed.err
    outside = [
        p for p in out.rglob("*.json") if p.relative_to(out).parts[0] not in ("skim", "scores")
    ]
    text = " ".join([*printed, *(path.read_text() for path in outside)]).replace(str(tmp_path), "")
    totals = "1,?234|1,?777|1,?135|1,?543|3,?011|2,?912"
    assert not re.findall(rf"(?<![\w.])0*(?:{totals})(?!\w)", text)


def test_data_samples_share_no_event_since_the_fit_adds_them(tmp_path):
    single = dimuons(tmp_path / "single.root", range(30), 115.0)
    double = dimuons(tmp_path / "double.root", range(20, 45), 140.0)
    assert run(tmp_path, "skim", Single=single, Double=double) == 0
    assert (masses(tmp_path, "Single"), masses(tmp_path, "Double")) == ({115: 30}, {140: 15})
    assert run(tmp_path, "skim", Double=double, Single=single) == 0
    assert (masses(tmp_path, "Single"), masses(tmp_path, "Double")) == ({115: 20}, {140: 25})


@pytest.mark.parametrize("absent", ["luminosityBlock", "event"])
def test_datasets_without_numbers_are_refused_before_any_work(tmp_path, capsys, absent):
    files = [dimuons(tmp_path / f"{name}.root", [1, 2], 115.0, without=[absent]) for name in "ab"]
    (tmp_path / "data.json").write_text(json.dumps({"A": files[:1], "B": files[1:]}))
    assert run(tmp_path, "skim", Run="data.json") == 1
    assert f"b.root has no branch {absent}" in capsys.readouterr().err
    assert not (tmp_path / "out/skim").exists()
    assert run(tmp_path, "skim", Run=files) == 0
    assert masses(tmp_path, "Run") == {115: 4}


def test_the_skim_command_counts_data_once_and_only_when_unblinded(tmp_path, capsys):
    files = [tmp_path / dimuons(tmp_path / f"{n}.root", range(n), 125.0) for n in (1234, 1777)]
    command = ["skim", "hmumu", *map(str, files), f"--out={tmp_path / 'skim'}"]
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert "blinded" in printed and not re.search(r"\d", printed.replace(str(tmp_path), ""))
    assert main([*command, "--set=fit.blinded=false"]) == 0
    assert "Selected 1,777 of 3,011 events" in capsys.readouterr().out


def test_each_year_has_its_own_settings_and_its_part_of_the_luminosity(tmp_path):
    masses = np.full(100, 125.0)
    sample = {
        "cross_section_pb": 1,
        "files": dimuons(tmp_path / "a.root", np.arange(100), masses, simulated=True),
    }
    other = sample | {"files": dimuons(tmp_path / "b.root", range(100), masses, simulated=True)}
    own = {"weight_variations": {"rate": {"nominal": 0.5}, "early": None}}
    study = {
        "study": "hmumu",
        "corrections": {
            "weight_variations": {name: {"up": 2, "down": 0.1} for name in ("rate", "early")}
        },
        "samples": {
            "2017": sample | {"role": "signal", "luminosity_fraction": 0.3},
            "2018": other | {"role": "background", "luminosity_fraction": 0.7, "corrections": own},
        },
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    command = ["run", str(tmp_path / "study.yaml"), "--workers=0", f"--out={tmp_path / 'out'}"]
    assert main([*command, "--until=skim"]) == 0
    skimmed = SkimmedSamples(tmp_path / "out")
    yields = [skimmed.read([name], [])["weight"].sum() for name in ("2017", "2018")]
    assert yields == pytest.approx([1000 * 0.3, 1000 * 0.7 * 0.5])
    early, late = (pq.read_table(parts).to_pydict() for parts in skimmed.parts.values())
    assert "weight_early_up" in early.keys() - late.keys() and late["weight_rate_up"][0] == 2
    assert "jet ID" in skimmed.skim.summary["datasets"]["2017"]["notes"][0]

    assert main([*command, "--until=skim", "--set=samples.2018.selection.muon_pt=70"]) == 0
    assert [SkimmedSamples(tmp_path / "out").count(role) for role in ("signal", "background")] == [
        100,
        0,
    ]
    assert main([*command, "--set=samples.2018.selection.mass_window=[100,150]"]) != 0


def test_a_year_can_rename_an_input_of_a_correction():
    factor = {
        "file": "a.json",
        "correction": "id",
        "inputs": {"eta": "eta"},
        "clip": {"eta": [0, 2]},
    }
    own = {"inputs": {"eta": None, "abseta": "abs_eta"}, "clip": {"eta": None}}
    sample = {"files": "a.root", "cross_section_pb": 1}
    settings = HmumuSettings(
        study="hmumu",
        corrections={"scale_factors": {"id": factor}},
        samples={
            "2017": sample | {"role": "signal", "corrections": {"scale_factors": {"id": own}}},
            "2018": sample | {"role": "background"},
        },
    )
    found = settings.samples["2017"].corrections.scale_factors["id"]
    assert (found.inputs, found.clip) == ({"abseta": "abs_eta"}, {})
