"""The names of the discriminators' inputs. docs/selection.md defines each."""

from typing import Literal

__all__ = ["FEATURES"]

FeatureSet = Literal["S", "J"]

DIMUON = (
    "dimuon_pt",
    "dimuon_rapidity",
    "phi_cs",
    "cos_theta_cs",
    "muon1_eta",
    "muon2_eta",
    "muon1_pt_over_mass",
    "muon2_pt_over_mass",
)
ONE_JET = ("jet1_pt", "jet1_eta", "delta_r_dimuon_jet1")
TWO_JETS = (
    "jet2_pt",
    "jet2_eta",
    "dijet_mass",
    "delta_eta_jets",
    "delta_phi_jets",
    "delta_eta_dimuon_jet1",
    "delta_eta_dimuon_jet2",
    "delta_phi_dimuon_jet1",
    "delta_phi_dimuon_jet2",
    "zeppenfeld",
)
KINEMATIC = (*DIMUON, *ONE_JET, *TWO_JETS)

SUBSTRUCTURE = ("n_track", "girth", "broadening", "c1", "rms_pt", "pull_eta", "pull_phi")
JET1_SUBSTRUCTURE = tuple(f"jet1_{name}" for name in SUBSTRUCTURE)
JET2_SUBSTRUCTURE = tuple(f"jet2_{name}" for name in SUBSTRUCTURE)

_S1 = (*DIMUON, *ONE_JET)
_S2 = (*_S1, *TWO_JETS, "n_jets")

#: The inputs for events with no jet, one jet, and two or more.
FEATURES: dict[str, tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]] = {
    "S": (DIMUON, _S1, _S2),
    "J": (DIMUON, (*_S1, *JET1_SUBSTRUCTURE), (*_S2, *JET1_SUBSTRUCTURE, *JET2_SUBSTRUCTURE)),
}
