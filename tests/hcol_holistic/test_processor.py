import json
import math

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot
import vector
from coffea import processor as coffea
from coffea.nanoevents import BaseSchema

import hcol
from hcol.cli.main import main
from hcol.columns.pdg import Species
from hcol.engine.skims.reading import open_skim
from hcol.errors import InputError
from hcol.stats.roc import roc_curve
from hcol_holistic import HolisticProcessor
from hcol_holistic.inputs import INPUTS
from tests.hcol_holistic.toy_particles import muon, particle, process, random_event

ZH, ZZ = "delphes/cepc_mumuH_bb.root", "delphes/cepc_ZZ_mumuqq.root"
OLD_EDM, NEW_EDM = "edm4hep/test_FCC_Winter2023.root", "edm4hep/p8_ee_WW_ecm240_edm4hep.root"


def counts(summary):
    return {cut: left["events"] for cut, left in summary["cutflow"].items()}


def skimmed(path, out, *options):
    command = ["skim", "holistic", str(path), "--out", str(out), "--workers", "0", *options]
    assert main(command) == 0
    rows = pq.read_table(open_skim(out).fileset()["input"], partitioning=None).combine_chunks()
    return json.loads((out / "summary.json").read_bytes()), rows


def test_the_z_is_the_opposite_pair_nearest_its_mass():
    z = [muon(45, 0, 0, 1), muon(-46, 0, 0, -1)]
    jets = [particle(0, 30, 0), particle(0, -30, 0)]
    events = [
        [muon(0, 60, 0, -1), *z, *jets],
        [muon(45, 0, 0, 1), muon(-45, 0, 0, 1), *jets],
        [],
        [*z, particle(math.nan, 1, 1)],
        z,
    ]
    summary, rows = process(events)
    assert counts(summary) == {"all": 5, "has_particles": 4, "finite": 3, "muon_pair": 2}
    assert (summary["sum_weights"], rows["weight"].to_pylist()) == (15, [1, 5])
    assert rows["particle_is_z_muon"].to_pylist() == [[False, True, True, False, False], [True] * 2]
    assert rows["dimuon_mass"].to_pylist() == pytest.approx([math.sqrt(91**2 - 1)] * 2, rel=1e-4)
    assert rows["recoil_mass"][0].as_py() == pytest.approx(math.sqrt(149**2 - 1), rel=1e-4)
    assert rows["mass"].to_pylist() == pytest.approx([math.sqrt(120**2 - 60**2), 0], rel=1e-4)


def test_each_cut_of_the_preselection():
    def system(mass, pt):
        return [particle(pt / 2, sign * mass / 2, 0, Species.PHOTON, 0) for sign in (1, -1)]

    events = [system(125, 50), system(125, 9), system(155, 60), system(100, 50)]
    summary, rows = process(events, channel="nunu")
    assert list(counts(summary).items())[-3:] == [
        ("pt", 3),
        ("missing_mass", 2),
        ("visible_mass", 1),
    ]
    missing = math.sqrt((240 - math.hypot(125, 50)) ** 2 - 50**2)
    assert rows["missing_mass"].to_pylist() == pytest.approx([missing])
    assert len(process(events, channel="nunu", preselection=None)[1]) == 4
    assert len(process(events[1:], channel="nunu")[1]) == 0


def test_an_event_past_the_particle_limit_is_refused():
    with pytest.raises(InputError, match="20,001 particles and the limit is 20,000"):
        process([[particle(1, 2, 3)] * 20_001])


def test_features_do_not_depend_on_the_blocks_they_are_computed_in(monkeypatch):
    rng = np.random.default_rng(0)
    events = [random_event(rng, size) for size in (30, 0, 3, 60, 12)]
    _, whole = process(events)
    monkeypatch.setattr("hcol_holistic.events._BLOCK_PARTICLES", 40)
    assert process(events)[1].equals(whole)


def test_bad_settings_are_named():
    with pytest.raises(InputError, match=r"visible_mass.*lower edge first"):
        HolisticProcessor({"preselection": {"visible_mass": [160, 105]}})


@pytest.mark.parametrize("name", [ZH, ZZ, OLD_EDM])
def test_real_files_against_awkward_and_vector(data, name, tmp_path):
    summary, rows = skimmed(data / name, tmp_path, "--chunk-size", "77")
    particles = hcol.read_particles(data / name, ideal_identity=True)
    muons = particles[particles.species == Species.MUON]
    selected = ak.any(muons.charge > 0, axis=1) & ak.any(muons.charge < 0, axis=1)
    assert summary["events_read"] == len(particles)
    assert summary["events_selected"] == len(rows) == ak.sum(selected) > 0.7 * len(particles)

    four = vector.zip(
        {k: ak.values_astype(particles[selected][k], float) for k in ("px", "py", "pz", "energy")}
    )
    rest = four[~ak.from_arrow(rows["particle_is_z_muon"])]
    assert rows["mass"].to_numpy() == pytest.approx(
        np.maximum(ak.sum(rest, axis=1).mass.to_numpy(), 0), abs=1e-2
    )
    assert np.median(rows["recoil_mass"]) == pytest.approx(94 if name == ZZ else 126, abs=3)
    assert all(make(rows.to_batches()[0]).usable().all() for make in INPUTS.values())


def test_the_newer_edm4hep_in_the_neutrino_channel(data, tmp_path):
    options = ["--set", "selection.channel=nunu", "--set", "selection.preselection=null"]
    summary, rows = skimmed(data / NEW_EDM, tmp_path, *options)
    assert (
        summary["events_selected"] == 10
        and len(rows["particle_px"].combine_chunks().flatten()) == 620
    )


def test_files_without_whole_events_are_refused(data, tmp_path, capsys):
    path = data / "nanoaod/nano_dy.root"
    assert main(["skim", "holistic", str(path), "--out", str(tmp_path), "--workers", "0"]) == 1
    assert "nano_dy.root" in capsys.readouterr().err


def test_coffeas_runner_gives_the_same(data):
    fileset = {"zh": {"files": {str(data / ZH): "Delphes"}}}
    runner = coffea.Runner(coffea.IterativeExecutor(status=False), schema=BaseSchema, chunksize=200)
    theirs = runner(fileset, processor_instance=HolisticProcessor())["zh"]
    ours = hcol.run(HolisticProcessor(), fileset).output["zh"]
    assert counts(theirs) == counts(ours)
    assert theirs["mass"].values() == pytest.approx(ours["mass"].values())


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("from_primary_vertex", [False, True])
def test_no_network_can_see_the_higgs_bosons_flight(inputs, from_primary_vertex):
    def clouds(flight):
        born = np.full(3, flight)
        hadrons = [particle(3, 4 + i, 5 - 2 * i, born=born) for i in range(6)]
        event = [muon(45, 1, 0, 1), muon(-46, 0, 3, -1), *hadrons]
        rows = process([event], from_primary_vertex=from_primary_vertex)[1]
        return b"".join(array.tobytes() for array in INPUTS[inputs](rows).arrays())

    assert clouds(5e-11) == clouds(0) != clouds(1e-3)


def test_the_flight_that_separates_real_delphes_files_is_gone_from_their_skims(data, tmp_path):
    def separation(higgs, other):
        """By the median size of the prompt tracks' d0."""
        sizes = [
            [np.median(e[e < 0.05]) for e in map(np.abs, own) if (e < 0.05).any()]
            for own in (higgs, other)
        ]
        return roc_curve(np.concatenate(sizes), np.repeat([True, False], list(map(len, sizes)))).auc

    raw, kept = [], []
    for index, name in enumerate((ZH, ZZ)):
        with uproot.open({data / name: "Delphes"}) as tree:
            d0 = tree["EFlowTrack.D0"].array()
        raw.append([event.to_numpy() for event in d0[abs(d0) < 1e-8]])
        rows = ak.from_arrow(skimmed(data / name, tmp_path / str(index))[1])
        prompt = (rows.particle_charge != 0) & ~rows.particle_is_z_muon
        pulls = (0.01 * rows.particle_d0 / rows.particle_impact_error)[prompt]
        # Only the core, since tracks from b hadrons rightly differ.
        kept.append([event.to_numpy() for event in pulls[abs(pulls) < 0.005]])
    assert separation(*raw) > 0.9
    assert separation(*kept) == pytest.approx(0.5, abs=0.06)
