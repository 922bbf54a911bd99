import awkward as ak
import numpy as np
import pytest

import hcol
from hcol.columns.pdg import Species
from hcol.kernels.hashing import mix
from hcol.simulate.response import reconstruct
from hcol.simulate.settings import Detector, Generator, HiggsFactoryDetector
from hcol.simulate.shards import simulate_shard
from hcol.simulate.truth import Truth
from hcol.stats.roc import roc_curve
from tests.simulate.processes import half_width, higgs_strahlung, total_mass

COUNT = 40_000
EE = HiggsFactoryDetector()


def shoot(pdg, detector, pt=10.0, eta=0.0, born=(0.0, 0.0, 0.0), first=0):
    """One massless particle along x in each event."""
    values = (pt, 0, pt * np.sinh(eta), pt * np.cosh(eta), *born)
    truth = Truth(
        np.arange(COUNT + 1),
        np.ones(COUNT),
        np.full(COUNT, pdg, np.int32),
        np.ones(COUNT, bool),
        *(np.full(COUNT, value, float) for value in values),
    )
    return reconstruct(truth, mix(first + np.arange(COUNT)), detector)


def test_track_efficiency_and_resolution():
    seen = shoot(-13, Detector(), pt=100, eta=2)
    assert len(seen.px) / COUNT == pytest.approx(0.99, abs=0.002)
    assert set(seen.charge) == {1} and set(seen.species) == {Species.MUON}
    assert seen.px.mean() == pytest.approx(100, abs=0.05)
    assert seen.px.std() == pytest.approx(100 * np.hypot(0.01, 0.012) * 2, rel=0.02)


def test_a_hadron_without_a_track_is_left_to_the_calorimeter():
    seen = shoot(-321, Detector(), pt=100)
    tracks = seen.charge == -1
    assert len(tracks) == COUNT and tracks.mean() == pytest.approx(0.92, abs=0.005)
    assert set(seen.species[tracks]) == {Species.KAON}
    assert set(seen.species[~tracks]) == {Species.NEUTRAL_HADRON}
    assert not seen.d0[~tracks].any() and not seen.dz[~tracks].any()
    assert not shoot(211, Detector(), born=(700, 0, 0)).charge.any()
    assert set(shoot(11, Detector(), eta=3).species) == {Species.PHOTON}


@pytest.mark.parametrize(("pdg", "stochastic", "constant"), [(22, 0.05, 0.01), (2112, 1.1, 0.08)])
def test_calorimeter_is_unbiased_with_its_resolution(pdg, stochastic, constant):
    energy = shoot(pdg, Detector(), pt=25).energy
    assert energy.mean() == pytest.approx(25, rel=0.004)
    assert energy.std() / 25 == pytest.approx(np.hypot(stochastic / 5, constant), rel=0.02)


@pytest.mark.parametrize(
    ("pdg", "pt", "eta"), [(14, 10, 0), (1000022, 10, 0), (13, 10, 3), (22, 10, 6), (22, 0, 0)]
)
def test_what_is_never_seen(pdg, pt, eta):
    assert not shoot(pdg, Detector(), pt, eta).offsets.any()


@pytest.mark.parametrize(("pt", "eta"), [(50, 0), (1, 0), (0.5, 1.5)])
def test_impact_parameters_and_their_resolution(pt, eta):
    seen = shoot(13, EE, pt, eta, born=(2, 0.3, 1))
    momentum, sin_theta = pt * np.cosh(eta), 1 / np.cosh(eta)
    width = np.hypot(0.005, 0.01 / (momentum * sin_theta**1.5))
    for measured, true in ((seen.d0, -0.3), (seen.dz, 1 - 2 * np.sinh(eta))):
        assert measured.mean() == pytest.approx(true, abs=0.02 * width)
        assert measured.std() == pytest.approx(width, rel=0.02)
    correlations = np.corrcoef([seen.d0, seen.dz, seen.px]) - np.eye(3)
    assert abs(correlations).max() < 0.02


def test_the_higgs_bosons_flight_does_not_show():
    flown = shoot(13, EE, born=(5e-11, 5e-11, 5e-11))
    prompt = shoot(13, EE, first=COUNT)
    scores = np.concatenate([abs(flown.d0), abs(prompt.d0)])
    is_higgs = np.arange(len(scores)) < len(flown.d0)
    assert roc_curve(scores, is_higgs).auc == pytest.approx(0.5, abs=0.01)


def test_boson_mass_resolution_is_near_three_percent(tmp_path):
    generator = Generator(pythia=higgs_strahlung("21 21", "12 14 16"))
    simulate_shard(generator, EE, seed=1, events=1000, path=tmp_path / "gg.root")
    particles = hcol.read_particles(tmp_path / "gg.root")
    mass = total_mass(particles)
    assert half_width(mass) / np.median(mass) == pytest.approx(0.03, abs=0.003)
    assert set(ak.flatten(particles.species)) == set(range(7))
