"""Jet substructure in plain awkward, and jets to try it on."""

import awkward as ak
import numpy as np


def wrapped(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def substructure(jets, constituents, beta=0.2):
    """The fields of `hcol.jet_substructure`, in the precision of the input."""
    pt, eta = constituents.pt, constituents.eta
    along, around = eta - jets.eta, wrapped(constituents.phi - jets.phi)
    moment = pt * np.sqrt(along**2 + around**2)
    charged = constituents.charge != 0
    n_track = ak.sum(charged, axis=-1)

    # In the frame turned about the beam to put the jet at φ = 0.
    out_of_plane = np.sin(around)
    in_plane = (np.sinh(eta) - np.sinh(jets.eta) * np.cos(around)) / np.cosh(jets.eta)
    sum_kt = ak.sum(pt * np.sqrt(out_of_plane**2 + in_plane**2), axis=-1)

    points = ak.zip({"pt": pt, "eta": along, "phi": around})
    one, other = ak.unzip(ak.combinations(points, 2, axis=-1))
    # Cheaper than a remainder, and enough for angles that are wrapped already.
    turn = abs(one.phi - other.phi)
    squared = (one.eta - other.eta) ** 2 + np.minimum(turn, 2 * np.pi - turn) ** 2
    pairs = ak.sum(one.pt * other.pt * squared ** (beta / 2), axis=-1)

    def ratio(sums, norms):
        return sums / ak.where(norms == 0, 1, norms)

    return ak.zip(
        {
            "n_track": n_track,
            "girth": ak.sum(moment, axis=-1) / jets.pt,
            "broadening": ratio(sum_kt, ak.sum(pt * np.cosh(eta), axis=-1)),
            "c1": ratio(pairs, ak.sum(pt, axis=-1) ** 2),
            "rms_pt": np.sqrt(ratio(ak.sum(pt**2 * charged, axis=-1), n_track)) / jets.pt,
            "pull_eta": ak.sum(moment * along, axis=-1) / jets.pt,
            "pull_phi": ak.sum(moment * around, axis=-1) / jets.pt,
        }
    )
