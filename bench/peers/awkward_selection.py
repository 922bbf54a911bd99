"""The H → μμ selection with its default cuts and S features, in plain awkward and NumPy.

It narrows the events after each cut, and leaves awkward for NumPy as soon as the columns are flat.
"""

import awkward as ak
import numpy as np

from bench.peers.awkward_substructure import wrapped

MUON_MASS = 0.1056583755
#: What it reads, beside `genWeight`.
FIELDS = {
    "Muon": ("pt", "eta", "phi", "charge", "mediumId", "pfRelIso04_all"),
    "Electron": ("pt", "eta", "cutBased"),
    "Jet": ("pt", "eta", "phi", "mass", "btagDeepFlavB"),
}


def select(events, mass_window=(110, 150)):
    """The selected events' columns, with their `index` in `events`; and the weighted cutflow."""
    weights = ak.to_numpy(events.genWeight).astype(float)
    cutflow = {"all": {"events": len(weights), "weight": weights.sum()}}

    def count(cut, index):
        cutflow[cut] = {"events": len(index), "weight": weights[index].sum()}

    muons = events.Muon
    isolated = (muons.pfRelIso04_all >= 0) & (muons.pfRelIso04_all < 0.25)
    muons = muons[(muons.pt > 20) & (abs(muons.eta) < 2.4) & muons.mediumId & isolated]
    index = np.flatnonzero(ak.to_numpy(ak.num(muons)) == 2)
    count("two_muons", index)
    muons = muons[index]
    first, second = (_flat(muons[:, i], ("pt", "eta", "phi", "charge")) for i in (0, 1))
    keep = first["charge"] != second["charge"]
    count("opposite_charge", index[keep])

    electrons = events.Electron[index]
    loose = (electrons.pt > 20) & (abs(electrons.eta) < 2.5) & (electrons.cutBased >= 2)
    keep &= ~ak.to_numpy(ak.any(loose, axis=1))
    index, first, second = index[keep], _rows(first, keep), _rows(second, keep)
    count("electron_veto", index)
    swap = second["pt"] > first["pt"]
    muon1 = {key: np.where(swap, second[key], first[key]) for key in first}
    muon2 = {key: np.where(swap, first[key], second[key]) for key in first}

    jets = events.Jet[index]
    jets = jets[(jets.pt > 25) & (abs(jets.eta) < 4.7)]
    eta, phi = jets.eta, jets.phi
    jets = jets[_apart(eta, phi, muon1) & _apart(eta, phi, muon2)]
    keep = ~ak.to_numpy(ak.any((jets.btagDeepFlavB > 0.2783) & (abs(jets.eta) < 2.5), axis=1))
    count("b_veto", index[keep])

    jets = jets[ak.argsort(jets.pt, ascending=False)]
    n_jets = ak.to_numpy(ak.num(jets))
    jet1, jet2 = (_nth_jet(jets, n_jets, rank) for rank in (0, 1))
    (wide,) = np.nonzero(keep & (n_jets >= 2) & (abs(jet1["eta"] - jet2["eta"]) > 2.5))
    keep[wide] = _mass(_momentum(_rows(jet1, wide)) + _momentum(_rows(jet2, wide))) <= 400
    index, n_jets = index[keep], n_jets[keep]
    muon1, muon2, jet1, jet2 = (_rows(one, keep) for one in (muon1, muon2, jet1, jet2))
    count("vbf_veto", index)

    p1, p2 = _momentum(muon1), _momentum(muon2)
    mass = _mass(p1 + p2)
    keep = (mass >= mass_window[0]) & (mass < mass_window[1])
    if not keep.all():
        index, n_jets, mass, p1, p2 = (
            index[keep],
            n_jets[keep],
            mass[keep],
            p1[:, keep],
            p2[:, keep],
        )
        muon1, muon2, jet1, jet2 = (_rows(one, keep) for one in (muon1, muon2, jet1, jet2))
    count("mass_window", index)

    columns = {"index": index, "weight": weights[index], "mass": mass, "n_jets": n_jets}
    columns |= _dimuon_features(muon1, muon2, p1, p2, mass)
    columns |= _jet_features(p1 + p2, columns["dimuon_rapidity"], jet1, jet2, n_jets)
    return columns, cutflow


def _dimuon_features(muon1, muon2, p1, p2, mass):
    px, py, pz, _ = pair = p1 + p2
    pt = np.sqrt(px**2 + py**2)
    transverse_mass = np.sqrt(mass**2 + pt**2)
    side, lepton_first = np.where(pz < 0, -1, 1), -muon1["charge"]
    dx, dy = lepton_first * (p1[:2] - p2[:2])
    along = lepton_first * (p1[2] * p2[3] - p1[3] * p2[2])
    return {
        "dimuon_pt": pt,
        "dimuon_rapidity": _rapidity(pair),
        "phi_cs": np.arctan2(
            side * (dy * px - dx * py) * transverse_mass, (dx * px + dy * py) * mass
        ),
        "cos_theta_cs": side * 2 * along / (mass * transverse_mass),
        "muon1_eta": muon1["eta"],
        "muon2_eta": muon2["eta"],
        "muon1_pt_over_mass": muon1["pt"] / mass,
        "muon2_pt_over_mass": muon2["pt"] / mass,
    }


def _jet_features(pair, pair_rapidity, jet1, jet2, n_jets):
    (one,), (two,) = np.nonzero(n_jets >= 1), np.nonzero(n_jets >= 2)
    px, py, pz = pair[:3, one]
    eta, phi = np.arcsinh(pz / np.sqrt(px**2 + py**2)), np.arctan2(py, px)
    along, around = abs(eta - jet1["eta"][one]), abs(wrapped(phi - jet1["phi"][one]))

    also = n_jets[one] >= 2
    first, second = _rows(jet1, two), _rows(jet2, two)
    p1, p2 = _momentum(first), _momentum(second)
    y1, y2 = _rapidity(p1), _rapidity(p2)
    with_two = {
        "dijet_mass": _mass(p1 + p2),
        "delta_eta_jets": abs(first["eta"] - second["eta"]),
        "delta_phi_jets": abs(wrapped(first["phi"] - second["phi"])),
        "delta_eta_dimuon_jet1": along[also],
        "delta_eta_dimuon_jet2": abs(eta[also] - second["eta"]),
        "delta_phi_dimuon_jet1": around[also],
        "delta_phi_dimuon_jet2": abs(wrapped(phi[also] - second["phi"])),
        "zeppenfeld": (pair_rapidity[two] - (y1 + y2) / 2) / abs(y1 - y2),
    }
    return {
        "jet1_pt": jet1["pt"],
        "jet1_eta": jet1["eta"],
        "jet2_pt": jet2["pt"],
        "jet2_eta": jet2["eta"],
        "delta_r_dimuon_jet1": _spread(np.sqrt(along**2 + around**2), one, len(n_jets)),
        **{name: _spread(values, two, len(n_jets)) for name, values in with_two.items()},
    }


def _flat(objects, fields):
    return {field: ak.to_numpy(objects[field]) for field in fields}


def _rows(columns, rows):
    return {key: column[rows] for key, column in columns.items()}


def _spread(values, rows, length):
    column = np.zeros(length, values.dtype)
    column[rows] = values
    return column


def _nth_jet(jets, n_jets, rank):
    (rows,) = np.nonzero(n_jets > rank)
    columns = _flat(jets[rows, rank], ("pt", "eta", "phi", "mass"))
    return {key: _spread(column, rows, len(n_jets)) for key, column in columns.items()}


def _apart(eta, phi, muon):
    turn = abs(phi - muon["phi"])
    return (eta - muon["eta"]) ** 2 + np.minimum(turn, 2 * np.pi - turn) ** 2 > 0.4**2


def _momentum(particle):
    """px, py, pz and the energy, in float64: float32 loses the mass of a close pair."""
    pt, eta, phi = (particle[key].astype(float) for key in ("pt", "eta", "phi"))
    pz, mass = pt * np.sinh(eta), np.float64(particle.get("mass", MUON_MASS))
    return np.array([pt * np.cos(phi), pt * np.sin(phi), pz, np.sqrt(pt**2 + pz**2 + mass**2)])


def _mass(p):
    return np.sqrt(np.maximum(p[3] ** 2 - p[0] ** 2 - p[1] ** 2 - p[2] ** 2, 0))


def _rapidity(p):
    return 0.5 * np.log((p[3] + p[2]) / (p[3] - p[2]))
