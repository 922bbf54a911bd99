"""The H → μμ selection with its default cuts and S features, in awkward and vector.

This is how analyses write it, narrowing the events as they go. It shares no formula with hcol.
"""

import awkward as ak
import numpy as np
import vector

from bench.peers.awkward_selection import MUON_MASS


def select(events, mass_window=(110, 150)):
    """As `awkward_selection.select`."""
    weights = ak.to_numpy(events.genWeight).astype(float)
    index = np.arange(len(weights))
    cutflow = {"all": {"events": len(weights), "weight": weights.sum()}}

    def cut(name, keep, *arrays):
        nonlocal index
        keep = ak.to_numpy(keep)
        index = index[keep]
        cutflow[name] = {"events": len(index), "weight": weights[index].sum()}
        return [array[keep] for array in arrays]

    muons = events.Muon
    isolated = (muons.pfRelIso04_all >= 0) & (muons.pfRelIso04_all < 0.25)
    muons = muons[(muons.pt > 20) & (abs(muons.eta) < 2.4) & muons.mediumId & isolated]
    (muons,) = cut("two_muons", ak.num(muons) == 2, muons)
    (muons,) = cut("opposite_charge", ak.sum(muons.charge, axis=1) == 0, muons)
    electrons = events.Electron[index]
    loose = (electrons.pt > 20) & (abs(electrons.eta) < 2.5) & (electrons.cutBased >= 2)
    (muons,) = cut("electron_veto", ~ak.any(loose, axis=1), muons)
    muons = muons[ak.argsort(muons.pt, ascending=False)]
    muon1, muon2 = (_vectors(muons[:, i], MUON_MASS, charge=muons.charge[:, i]) for i in (0, 1))

    jets = events.Jet[index]
    jets = jets[(jets.pt > 25) & (abs(jets.eta) < 4.7)]
    jets = _vectors(jets, ak.values_astype(jets.mass, float), tag=jets.btagDeepFlavB)
    jets = jets[(jets.deltaR2(muon1) > 0.4**2) & (jets.deltaR2(muon2) > 0.4**2)]
    tagged = ak.any((jets.tag > 0.2783) & (abs(jets.eta) < 2.5), axis=1)
    muon1, muon2, jets = cut("b_veto", ~tagged, muon1, muon2, jets)

    n_jets = ak.num(jets)
    leading = ak.pad_none(jets[ak.argsort(jets.pt, ascending=False)], 2, clip=True)
    jet1, jet2 = leading[:, 0], leading[:, 1]
    dijet_mass = (jet1 + jet2).mass
    vbf = ak.fill_none((dijet_mass > 400) & (abs(jet1.deltaeta(jet2)) > 2.5), False)
    pair = muon1 + muon2
    kept = cut("vbf_veto", ~vbf, muon1, muon2, jet1, jet2, n_jets, dijet_mass, pair, pair.mass)
    in_window = (kept[-1] >= mass_window[0]) & (kept[-1] < mass_window[1])
    muon1, muon2, jet1, jet2, n_jets, dijet_mass, pair, mass = cut("mass_window", in_window, *kept)

    cos_theta, phi = _collins_soper(muon1, muon2, pair, mass)
    rapidity, y1, y2 = pair.rapidity, jet1.rapidity, jet2.rapidity
    two_jets = n_jets >= 2
    columns = {
        "mass": mass,
        "n_jets": n_jets,
        "dimuon_pt": pair.pt,
        "dimuon_rapidity": rapidity,
        "phi_cs": phi,
        "cos_theta_cs": cos_theta,
        "muon1_eta": muon1.eta,
        "muon2_eta": muon2.eta,
        "muon1_pt_over_mass": muon1.pt / mass,
        "muon2_pt_over_mass": muon2.pt / mass,
        "jet1_pt": jet1.pt,
        "jet1_eta": jet1.eta,
        "delta_r_dimuon_jet1": pair.deltaR(jet1),
        "jet2_pt": jet2.pt,
        "jet2_eta": jet2.eta,
        "dijet_mass": dijet_mass,
        "delta_eta_jets": abs(jet1.deltaeta(jet2)),
        "delta_phi_jets": abs(jet1.deltaphi(jet2)),
        "delta_eta_dimuon_jet1": abs(pair.deltaeta(jet1)) * two_jets,
        "delta_eta_dimuon_jet2": abs(pair.deltaeta(jet2)),
        "delta_phi_dimuon_jet1": abs(pair.deltaphi(jet1)) * two_jets,
        "delta_phi_dimuon_jet2": abs(pair.deltaphi(jet2)),
        "zeppenfeld": (rapidity - (y1 + y2) / 2) / abs(y1 - y2),
    }
    columns = {name: ak.to_numpy(ak.fill_none(column, 0)) for name, column in columns.items()}
    return {"index": index, "weight": weights[index], **columns}, cutflow


def _vectors(objects, mass, **more):
    """In float64: float32 loses the mass of a close pair."""
    coordinates = {name: ak.values_astype(objects[name], float) for name in ("pt", "eta", "phi")}
    return vector.zip({**coordinates, "mass": mass, **more})


def _collins_soper(muon1, muon2, pair, mass):
    """Boosts the μ⁻ along the beam, and then along the pair's pT, to where the pair is at rest."""
    lepton = ak.where(muon1.charge < 0, muon1, muon2).to_xyzt().rotateZ(-pair.phi)
    lepton = lepton.boostZ(beta=-pair.pz / pair.energy)
    lepton = lepton.boostX(beta=-pair.pt / np.sqrt(mass**2 + pair.pt**2))
    side = np.where(pair.pz < 0, -1, 1)
    return side * 2 * lepton.z / mass, np.arctan2(side * lepton.y, lepton.x)
