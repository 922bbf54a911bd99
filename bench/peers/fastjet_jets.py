"""Reclustering and substructure by the fastjet package, on jets that each stand for an event."""

import awkward as ak
import fastjet
import numpy as np
from numpy.testing import assert_allclose

#: Wide enough that all of a jet's constituents end in one cluster.
EVERYTHING = 1000.0


def cartesian(parts):
    pt, eta, phi, mass = (parts[name] * np.float64(1) for name in ("pt", "eta", "phi", "mass"))
    pz = pt * np.sinh(eta)
    energy = np.sqrt(pt**2 + pz**2 + mass**2)
    return ak.zip({"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pz, "E": energy})


def recluster(particles, algorithm=fastjet.cambridge_algorithm):
    return fastjet.ClusterSequence(particles, fastjet.JetDefinition(algorithm, EVERYTHING))


def soft_drop(sequence, z_cut=0.1, beta=0, radius=0.8):
    return sequence.exclusive_jets_softdrop_grooming(beta=beta, symmetry_cut=z_cut, R0=radius)


def lund_plane(sequence):
    return sequence.exclusive_jets_lund_declusterings(1)[:, 0]


def n_subjettiness(sequence, beta=1.0, radius=0.8):
    taus = sequence.njettiness(njets=[1, 2, 3, 4], beta=beta, R0=radius)
    return ak.zip({f"tau{axes + 1}": taus[:, axes] for axes in range(4)})


def correlator(sequence, name, beta=1):
    options = {"e2": {"npoint": 2}, "e3": {"npoint": 3}}.get(name, {"func": name})
    return ak.ravel(sequence.exclusive_jets_energy_correlator(beta=beta, **options))


def same_fields(ours, theirs):
    for name in theirs.fields:
        assert_allclose(ours[name], theirs[name], rtol=1e-5, atol=1e-9, err_msg=name)


def same_grooming(ours, theirs):
    assert ak.num(ours.constituents).tolist() == ak.num(theirs.constituents).tolist()
    names = {"pt": "pt", "eta": "eta", "mass": "m", "z_g": "symmetry", "r_g": "deltaR"}
    for name, stem in names.items():
        expected = theirs[f"{stem}softdrop"]
        # fastjet has -1 where no splitting passes, and the mass of a lone photon is its rounding.
        expected = expected if name == "eta" else np.maximum(expected, 0)
        assert_allclose(ours[name], expected, rtol=1e-6, atol=1e-4 * (name == "mass"), err_msg=name)


def same_emissions(ours, theirs):
    assert ak.num(ours).tolist() == ak.num(theirs).tolist()
    same_fields(ak.flatten(ours), ak.flatten(ak.zip({"delta": theirs.Delta, "kt": theirs.kt})))
