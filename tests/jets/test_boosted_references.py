"""Against fastjet, and against what CMS and Delphes stored."""

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hcol.jets import constituents, energy_correlators, lund_plane, n_subjettiness, soft_drop
from tests.columns.layouts.toy_layouts import coffea_events
from tests.jets.test_boosted import toys


@pytest.fixture(scope="module")
def peer():
    pytest.importorskip("fastjet")
    from bench.peers import fastjet_jets

    return fastjet_jets


@pytest.fixture(scope="module")
def generated(peer):
    """Toys, and the final particles within ΔR = 0.8 of each event's hardest, from Pythia."""
    pythia = pytest.importorskip("pythia8mc").Pythia("", False)
    for line in ("Print:quiet = on", "HardQCD:all = on", "PhaseSpace:pTHatMin = 500"):
        pythia.readString(line)
    pythia.readString("PartonLevel:MPI = off")
    pythia.init()
    jets = []
    while len(jets) < 40:
        if pythia.next():
            final = [each for each in pythia.event if each.isFinal()]
            rows = np.array([(each.pT(), each.eta(), each.phi(), each.m()) for each in final])
            axis = rows[rows[:, 0].argmax()]
            around = np.angle(np.exp(1j * (rows[:, 2] - axis[2])))
            jets.append(rows[np.hypot(rows[:, 1] - axis[1], around) < 0.8])
    columns = dict(zip(("pt", "eta", "phi", "mass"), np.concatenate(jets).T, strict=True))
    found = ak.unflatten(ak.zip(columns), list(map(len, jets)))
    particles = peer.cartesian(ak.concatenate([found, toys(np.arange(5, 105))]))
    return particles, peer.recluster(particles)


@pytest.mark.parametrize("settings", [(0.1, 0, 0.8), (0.05, 1, 0.4)])
def test_soft_drop_agrees_with_fastjet(peer, generated, settings):
    ours, theirs = soft_drop(generated[0], *settings), peer.soft_drop(generated[1], *settings)
    peer.same_grooming(ours, theirs)


def test_lund_plane_agrees_with_fastjet(peer, generated):
    peer.same_emissions(lund_plane(generated[0]), peer.lund_plane(generated[1]))


@pytest.mark.parametrize("beta", [1, 2, 1.5])
def test_taus_and_correlators_agree_with_fastjet(peer, generated, beta):
    particles, sequence = generated
    peer.same_fields(n_subjettiness(particles, beta), peer.n_subjettiness(sequence, beta))
    for name, ours in ak.unzip(energy_correlators(particles, beta), how=dict).items():
        assert_allclose(ours, peer.correlator(sequence, name, beta), rtol=1e-5, err_msg=name)


def median_difference(ours, stored):
    return np.median(abs(ak.to_numpy(ak.drop_none(ak.ravel(ours / stored))) - 1))


def test_agrees_with_what_cms_stored(data):
    events = coffea_events(data / "nanoaod/pfnano.root", "PFNanoAODSchema")
    jets, parts = events.FatJet, constituents(events, "FatJet", weights="puppiWeight")
    taus, groomed = n_subjettiness(parts), soft_drop(parts)
    for name in ("tau1", "tau2", "tau3"):
        assert median_difference(taus[name], jets[name]) < 0.0015
    n2 = energy_correlators(groomed.constituents).n2
    assert median_difference(n2, ak.mask(jets.n2b1, jets.n2b1 > 0)) < 0.002
    raw = (jets.subjets * (1 - jets.subjets.rawFactor)).sum()
    assert median_difference(groomed.mass, ak.mask(raw.mass, jets.subJetIdx2 >= 0)) < 0.002


def test_agrees_with_what_delphes_stored(data):
    events = coffea_events(data / "delphes/cms_ggH_mumu.root", "DelphesSchema")
    groomed, stored = soft_drop(constituents(events, "FatJet")), events.FatJet.SoftDroppedJet
    assert_allclose(ak.ravel(groomed.pt), ak.ravel(stored.pt), rtol=1e-4)
    assert median_difference(groomed.mass, ak.mask(stored.mass, stored.mass > 1)) < 1e-5
