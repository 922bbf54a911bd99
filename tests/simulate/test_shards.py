import json
import subprocess
import sys
from dataclasses import asdict

import awkward as ak
import numpy as np
import pytest
import uproot

import hcol
from hcol.errors import InputError
from hcol.simulate import shards
from hcol.simulate.settings import Detector, Generator, HiggsFactoryDetector
from hcol.simulate.shards import simulate_shard
from tests.simulate.processes import HIGGS_TO_MUONS, higgs_strahlung, total_mass

ZH = Generator(pythia=higgs_strahlung("5 -5", "12 14 16"))


def stored(path, tree="Events"):
    with uproot.open({path: tree}) as events:
        return events.arrays()


def test_the_seed_alone_decides_the_events(tmp_path, monkeypatch):
    def shard(name, seed):
        generator = Generator(pythia=HIGGS_TO_MUONS)
        simulate_shard(generator, Detector(), seed=seed, events=60, path=tmp_path / name)
        return stored(tmp_path / name)

    first, other = shard("first.root", 7), shard("other.root", 900_000_000)
    monkeypatch.setattr(shards, "_FIRST_BATCH", 1)
    monkeypatch.setattr(shards, "_BATCH_ENTRIES", 5000)
    monkeypatch.setattr(shards, "_FLUSH_BYTES", 15_000)
    assert shard("again é.root", 7).tolist() == first.tolist()
    assert other.Muon_pt.tolist() != first.Muon_pt.tolist()
    identities = {(e.run, e.luminosityBlock, e.event) for e in ak.concatenate([first, other])}
    assert len(identities) == 120


def test_summary_and_runs_tree_account_for_weighted_events(tmp_path):
    biased = Generator(pythia=(*ZH.pythia, "PhaseSpace:bias2Selection = on"))
    path = tmp_path / "zh.root"
    summary = simulate_shard(biased, HiggsFactoryDetector(), seed=1, events=80, path=path)
    weights = stored(path).genWeight.to_numpy().astype(float)
    (run,) = stored(path, "Runs")
    assert weights.std() > 0
    assert summary.events_generated == summary.events_written == run.genEventCount == 80
    assert summary.sum_weights == run.genEventSumw == pytest.approx(weights.sum(), rel=1e-12)
    assert summary.sum_weights_squared == run.genEventSumw2 == pytest.approx(weights @ weights)
    assert json.loads(json.dumps(asdict(summary))) == asdict(summary)


def test_cross_section_is_in_picobarns(tmp_path):
    summary = simulate_shard(ZH, HiggsFactoryDetector(), seed=1, events=200, path=tmp_path / "a")
    assert summary.cross_section_pb == pytest.approx(0.023, rel=0.1)
    assert 0 < summary.cross_section_error_pb < 0.002


def heavy_and_busy(particles):
    events = particles.records().to_awkward()
    return {"mass": total_mass(events) > 120, "count": np.diff(particles.offsets) > 55}


def test_preselection_keeps_and_counts_what_a_later_selection_would(tmp_path):
    def shard(name, **options):
        return simulate_shard(ZH, HiggsFactoryDetector(), seed=3, path=tmp_path / name, **options)

    summary = shard("kept.root", events=20, preselection=heavy_and_busy, max_generated=10_000)
    shard("all.root", events=summary.events_generated)
    everything = hcol.read_particles(tmp_path / "all.root")
    heavy = total_mass(everything) > 120
    passing = heavy & (ak.num(everything) > 55).to_numpy()
    assert passing[-1] and summary.events_written == passing.sum() == 20
    assert hcol.read_particles(tmp_path / "kept.root").tolist() == everything[passing].tolist()
    assert summary.cutflow == {
        "mass": {"events": heavy.sum(), "sum_weights": heavy.sum()},
        "count": {"events": 20, "sum_weights": 20},
    }
    assert stored(tmp_path / "kept.root", "Runs").genEventCount[0] == len(everything)


@pytest.mark.parametrize("layout", ["particles", "pfnano"])
def test_a_preselection_that_nothing_passes_stops_at_the_cap(tmp_path, layout):
    summary = simulate_shard(
        ZH,
        HiggsFactoryDetector(layout=layout),
        seed=1,
        events=5,
        path=tmp_path / "none.root",
        preselection=lambda particles: {"never": np.diff(particles.offsets) < 0},
        max_generated=33,
    )
    assert (summary.events_generated, summary.events_written) == (33, 0)
    assert len(stored(tmp_path / "none.root")) == 0


def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path):
    def fail(particles):
        raise KeyboardInterrupt

    path = tmp_path / "zh.root"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        simulate_shard(ZH, HiggsFactoryDetector(), seed=1, events=5, path=path, preselection=fail)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_events_without_hadrons_are_refused(tmp_path):
    partons = Generator(pythia=(*ZH.pythia, "HadronLevel:all = off"))
    with pytest.raises(InputError, match="hadronisation"):
        simulate_shard(partons, Detector(), seed=1, events=3, path=tmp_path / "a.root")


@pytest.mark.parametrize(("seed", "events"), [(0, 1), (900_000_001, 1), (1, 0)])
def test_seed_and_size_are_checked(tmp_path, seed, events):
    with pytest.raises(InputError, match=r"seed must be|at least one event"):
        simulate_shard(ZH, Detector(), seed=seed, events=events, path=tmp_path / "a.root")


def test_a_shard_prints_nothing_and_ignores_another_pythias_data(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHIA8DATA", str(tmp_path))
    program = f"""
import sys
from hcol.simulate.settings import Detector, Generator
assert not {{"numpy", "awkward", "pythia8mc"}} & set(sys.modules)
from hcol.simulate.shards import simulate_shard
simulate_shard(Generator(pythia={HIGGS_TO_MUONS}), Detector(), seed=1, events=5, path="a.root")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
