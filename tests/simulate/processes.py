"""Generator settings, and sums over particles, that several test modules share."""

import awkward as ak
import numpy as np

PROTONS = ("Beams:eCM = 13000", "PartonLevel:MPI = off")
HIGGS_TO_MUONS = (*PROTONS, "HiggsSM:gg2H = on", "25:onMode = off", "25:onIfMatch = 13 -13")
TOP_PAIRS = (*PROTONS, "Top:gg2ttbar = on", "24:onMode = off", "24:onIfAny = 13")
DRELL_YAN = (
    *PROTONS,
    "WeakSingleBoson:ffbar2gmZ = on",
    "23:onMode = off",
    "23:onIfAny = 13",
    "PhaseSpace:mHatMin = 104",
)

LEPTONS = ("Beams:idA = 11", "Beams:idB = -11", "Beams:eCM = 240", "PDF:lepton = on")
QUARKS = (1, 2, 3, 4, 5)
Z_TO_QUARKS_OR_MUONS = ("23:onMode = off", "23:onIfAny = 1 2 3 4 5 13")
Z_PAIRS = (*LEPTONS, "WeakDoubleBoson:ffbar2gmZgmZ = on", "WeakZ0:gmZmode = 2")


def higgs_strahlung(higgs_to, z_to):
    return (
        *LEPTONS,
        "HiggsSM:ffbar2HZ = on",
        "25:onMode = off",
        f"25:onIfMatch = {higgs_to}",
        "23:onMode = off",
        f"23:onIfAny = {z_to}",
    )


def total_mass(particles):
    px, py, pz, energy = (
        ak.sum(ak.values_astype(particles[name], np.float64), axis=1).to_numpy()
        for name in ("px", "py", "pz", "energy")
    )
    return np.sqrt(np.maximum(energy**2 - px**2 - py**2 - pz**2, 0))


def half_width(values):
    """Half of the shortest interval that holds 68.3% of them."""
    ordered, inside = np.sort(values), int(0.683 * len(values))
    return (ordered[inside:] - ordered[:-inside]).min() / 2
