"""The S features, for one selected event. docs/selection.md defines each."""

from typing import Any

import numpy as np

import hcol
from hcol.kernels.elementary import atan2
from hcol_hmumu.features import ONE_JET, TWO_JETS


@hcol.per_event
def kinematic_features(event: Any) -> dict[str, Any]:
    """Of `muon1`, `muon2`, `n_jets`, `jet1` and `jet2`. An absent jet's features are 0."""
    pair = event.muon1 + event.muon2
    features = {
        **of_muons(event.muon1, event.muon2, pair),
        **(of_one_jet(event.jet1, pair) if event.n_jets >= 1 else zeros(ONE_JET)),
        **(of_two_jets(event.jet1, event.jet2, pair) if event.n_jets >= 2 else zeros(TWO_JETS)),
    }
    stored = {name: np.float32(value) for name, value in features.items()}
    return {**stored, "finite": sum(np.isfinite(value) for value in stored.values()) == len(stored)}


@hcol.per_event
def only_finite(event: Any) -> dict[str, Any]:
    """All that a histogram of the mass needs of them."""
    return {"finite": kinematic_features(event)["finite"]}


def of_muons(muon1: Any, muon2: Any, pair: Any) -> dict[str, Any]:
    cos_theta, phi = collins_soper(muon1, muon2, pair)
    return {
        "dimuon_pt": pair.pt,
        "dimuon_rapidity": pair.rapidity,
        "phi_cs": phi,
        "cos_theta_cs": cos_theta,
        "muon1_eta": muon1.eta,
        "muon2_eta": muon2.eta,
        "muon1_pt_over_mass": muon1.pt / pair.mass,
        "muon2_pt_over_mass": muon2.pt / pair.mass,
    }


def of_one_jet(jet1: Any, pair: Any) -> dict[str, Any]:
    return {"jet1_pt": jet1.pt, "jet1_eta": jet1.eta, "delta_r_dimuon_jet1": pair.delta_r(jet1)}


def of_two_jets(jet1: Any, jet2: Any, pair: Any) -> dict[str, Any]:
    middle, gap = (jet1.rapidity + jet2.rapidity) / 2, abs(jet1.rapidity - jet2.rapidity)
    return {
        "jet2_pt": jet2.pt,
        "jet2_eta": jet2.eta,
        "dijet_mass": (jet1 + jet2).mass,
        "delta_eta_jets": abs(jet1.deltaeta(jet2)),
        "delta_phi_jets": abs(jet1.delta_phi(jet2)),
        "delta_eta_dimuon_jet1": abs(pair.deltaeta(jet1)),
        "delta_eta_dimuon_jet2": abs(pair.deltaeta(jet2)),
        "delta_phi_dimuon_jet1": abs(pair.delta_phi(jet1)),
        "delta_phi_dimuon_jet2": abs(pair.delta_phi(jet2)),
        "zeppenfeld": (pair.rapidity - middle) / gap,
    }


def collins_soper(one: Any, other: Any, pair: Any) -> tuple[Any, Any]:
    """cos θ and φ of the negative muon in the Collins-Soper frame (Phys. Rev. D 16, 2219).

    The z axis bisects the beams and takes the sign of the pair's p_z, x lies along the pair's pT,
    and y completes a right-handed frame.
    """
    order = 1.0 if one.charge < 0 else -1.0
    side = -order if pair.pz < 0 else order
    transverse_mass = np.sqrt(pair.mass2 + pair.pt2)
    dx, dy = one.px - other.px, one.py - other.py
    x = order * (dx * pair.px + dy * pair.py) * pair.mass
    y = side * (dy * pair.px - dx * pair.py) * transverse_mass
    z = side * (one.pz * other.energy - one.energy * other.pz)
    return 2 * z / (pair.mass * transverse_mass), atan2(y, x)


def zeros(names: tuple[str, ...]) -> dict[str, Any]:
    return {name: 0.0 for name in names}  # noqa: C420
