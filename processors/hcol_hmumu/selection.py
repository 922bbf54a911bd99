"""The cuts and the kinematic features, each one loop over events, for the CPU or a GPU."""

import math
from typing import Any, NamedTuple

import numpy as np

from hcol.columns.event_model import Electrons, Events, Jets, Muons
from hcol.errors import InputError
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.kinematics import (
    MUON_MASS,
    added,
    azimuth,
    collins_soper,
    delta_phi,
    delta_r_squared,
    invariant_mass,
    pair_momenta,
    pseudorapidity,
    rapidity,
    transverse_momentum,
)
from hcol.kernels.rows import RowKernel, formula, span
from hcol_hmumu.features import KINEMATIC, KinematicColumns
from hcol_hmumu.selection_settings import SelectionSettings

CUTS = ("two_muons", "opposite_charge", "electron_veto", "b_veto", "vbf_veto", "mass_window")
#: Unsigned, as the positions from `span` are.
_FIRST: Any = np.uint64(0)


class Thresholds(NamedTuple):
    muon_pt: float
    muon_eta: float
    electron_pt: float
    electron_eta: float
    jet_pt: float
    jet_eta: float
    jet_muon_distance: float
    b_jet_eta: float
    vbf_mass: float
    vbf_delta_eta: float


class Picks(NamedTuple):
    """Positions in the buffers of muons and jets, by falling pT; 0 for a jet that is absent."""

    muon1: Buffer
    muon2: Buffer
    jet1: Buffer
    jet2: Buffer
    n_jets: Buffer


class Candidates(NamedTuple):
    #: How many of `CUTS` each event passed before it failed one.
    passed: Buffer
    #: The events that passed all, of which `picks` and `mass` speak.
    rows: Buffer
    picks: Picks
    mass: Buffer
    #: For each jet of those events, whether it counts.
    counted_jets: Buffer


def apply_cuts(events: Events, settings: SelectionSettings) -> Candidates:
    xp, count = array_module(events.muons.pt), len(events.muons.offsets) - 1
    if max(len(events.muons.pt), len(events.jets.pt)) >= 2**32:
        raise InputError("a chunk holds 2³² muons or jets, or more: use smaller chunks")
    # Most events of a real sample have no pair of muons, and need no more than this.
    rows = xp.flatnonzero(xp.diff(events.muons.offsets) >= 2)
    steps, mass = xp.empty(len(rows), np.uint8), xp.empty(len(rows))
    picks = xp.zeros((len(Picks._fields), len(rows)), np.uint32)
    counted_jets = xp.zeros(len(events.jets.pt), np.bool_)
    thresholds = Thresholds(*(getattr(settings, name) for name in Thresholds._fields))
    _cut(len(rows), (events, thresholds, rows), (steps, Picks(*picks), counted_jets))
    _weigh(len(rows), (events.muons, Picks(*picks)), (mass,))

    low, high = settings.mass_window
    # A NaN passes here and in `_overlap`, to be counted later with all else that is not finite.
    inside = (steps == len(CUTS) - 1) & ~((mass < low) | (mass >= high))
    passed = xp.zeros(count, np.uint8)
    passed[rows] = steps + inside
    kept = xp.flatnonzero(inside)
    return Candidates(
        passed, rows[kept], Picks(*picks.take(kept, axis=1)), mass[kept], counted_jets
    )


def kinematic_features(events: Events, picks: Picks) -> Buffer:
    """One float32 row for each of `KINEMATIC`, with 0 where a jet is absent."""
    xp, count, jets = array_module(picks.n_jets), len(picks.n_jets), events.jets
    if len(jets.pt) == 0:
        # Every row reads a jet, whether it has one or not.
        jets = Jets(*(xp.zeros(1, column.dtype) for column in jets))
    features = xp.empty((len(KINEMATIC), count), np.float32)
    _describe(count, (events.muons, jets, picks), KinematicColumns(*features))
    return features


@RowKernel
def _cut(row: int, inputs: tuple[Events, Thresholds, Buffer], outputs: tuple) -> None:
    outputs[0][row] = _cuts_passed(row, inputs, outputs[1], outputs[2])


@formula
def _cuts_passed(
    row: int, inputs: tuple[Events, Thresholds, Buffer], picks: Picks, counted_jets: Buffer
) -> int:
    """All but the mass window. An event that passes them gets its `picks`."""
    (muons, electrons, jets), cuts, rows = inputs
    event = rows[row]
    n_muons, muon1, muon2 = 0, _FIRST, _FIRST
    for muon in span(muons.offsets, event):
        if muons.identified[muon] & _accepted(muons, muon, cuts.muon_pt, cuts.muon_eta):
            n_muons, muon1, muon2 = n_muons + 1, muon2, muon
        if n_muons > 2:  # Also keeps LLVM from unrolling so short a loop.
            break
    if n_muons != 2:
        return 0
    if muons.negative[muon1] == muons.negative[muon2]:
        return 1
    if muons.pt[muon2] > muons.pt[muon1]:
        muon1, muon2 = muon2, muon1

    for electron in span(electrons.offsets, event):
        if electrons.identified[electron] & _accepted(
            electrons, electron, cuts.electron_pt, cuts.electron_eta
        ):
            return 2

    n_jets, jet1, jet2 = 0, _FIRST, _FIRST
    for jet in span(jets.offsets, event):
        if not _accepted(jets, jet, cuts.jet_pt, cuts.jet_eta):
            continue
        if _overlap(jets, jet, muons, muon1, cuts) | _overlap(jets, jet, muons, muon2, cuts):
            continue
        if jets.b_tagged[jet] & (abs(jets.eta[jet]) < cuts.b_jet_eta):
            return 3
        counted_jets[jet] = True
        if n_jets == 0 or jets.pt[jet] > jets.pt[jet1]:
            jet1, jet2 = jet, jet1
        elif n_jets == 1 or jets.pt[jet] > jets.pt[jet2]:
            jet2 = jet
        n_jets += 1

    if n_jets >= 2 and abs(np.float64(jets.eta[jet1]) - jets.eta[jet2]) > cuts.vbf_delta_eta:
        one, other = pair_momenta(_jet(jets, jet1), _jet(jets, jet2))
        if invariant_mass(added(one, other)) > cuts.vbf_mass:
            return 4

    picks.muon1[row], picks.muon2[row] = muon1, muon2
    picks.jet1[row], picks.jet2[row], picks.n_jets[row] = jet1, jet2, n_jets
    return 5


@RowKernel
def _weigh(row: int, inputs: tuple[Muons, Picks], outputs: tuple) -> None:
    muons, picks = inputs
    one, other = pair_momenta(_muon(muons, picks.muon1[row]), _muon(muons, picks.muon2[row]))
    outputs[0][row] = invariant_mass(added(one, other))


@formula
def _accepted(objects: Muons | Electrons | Jets, index: int, pt: float, eta: float) -> bool:
    return (objects.pt[index] > pt) & (abs(objects.eta[index]) < eta)


@formula
def _overlap(jets: Jets, jet: int, muons: Muons, muon: int, cuts: Thresholds) -> bool:
    squared = delta_r_squared(jets.eta[jet], jets.phi[jet], muons.eta[muon], muons.phi[muon])
    return squared <= cuts.jet_muon_distance * cuts.jet_muon_distance


@formula
def _muon(muons: Muons, muon: int) -> tuple[float, float, float, float]:
    return muons.pt[muon], muons.eta[muon], muons.phi[muon], MUON_MASS


@formula
def _jet(jets: Jets, jet: int) -> tuple[float, float, float, float]:
    return jets.pt[jet], jets.eta[jet], jets.phi[jet], jets.mass[jet]


@RowKernel
def _describe(row: int, inputs: tuple[Muons, Jets, Picks], out: Any) -> None:
    """Has no branch, so that the CPU does several rows at once: absent jets are zeroed after."""
    muons, jets, picks = inputs
    muon1, muon2 = _muon(muons, picks.muon1[row]), _muon(muons, picks.muon2[row])
    (pt1, eta1, phi1, _), (pt2, eta2, _, _) = muon1, muon2
    leading, trailing = pair_momenta(muon1, muon2)
    pair = added(leading, trailing)
    mass, pair_rapidity = invariant_mass(pair), rapidity(pair)
    negative = muons.negative[picks.muon1[row]]
    out.cos_theta_cs[row], out.phi_cs[row] = collins_soper(leading, trailing, negative)
    out.dimuon_pt[row], out.dimuon_rapidity[row] = transverse_momentum(pair), pair_rapidity
    out.muon1_eta[row], out.muon2_eta[row] = eta1, eta2
    out.muon1_pt_over_mass[row], out.muon2_pt_over_mass[row] = pt1 / mass, pt2 / mass

    pair_eta, pair_phi = pseudorapidity(pair), phi1 + azimuth(pair)
    jet1, jet2 = _jet(jets, picks.jet1[row]), _jet(jets, picks.jet2[row])
    (pt1, eta1, phi1, _), (pt2, eta2, phi2, _) = jet1, jet2
    one, two = picks.n_jets[row] >= 1, picks.n_jets[row] >= 2
    distance = math.sqrt(delta_r_squared(pair_eta, pair_phi, eta1, phi1))
    out.jet1_pt[row], out.jet1_eta[row] = _if(one, pt1), _if(one, eta1)
    out.delta_r_dimuon_jet1[row] = _if(one, distance)

    first, second = pair_momenta(jet1, jet2)
    y1, y2 = rapidity(first), rapidity(second)
    out.jet2_pt[row], out.jet2_eta[row] = _if(two, pt2), _if(two, eta2)
    out.dijet_mass[row] = _if(two, invariant_mass(added(first, second)))
    out.delta_eta_jets[row] = _if(two, abs(eta1 - eta2))
    out.delta_phi_jets[row] = _if(two, abs(delta_phi(phi1, phi2)))
    out.delta_eta_dimuon_jet1[row] = _if(two, abs(pair_eta - eta1))
    out.delta_eta_dimuon_jet2[row] = _if(two, abs(pair_eta - eta2))
    out.delta_phi_dimuon_jet1[row] = _if(two, abs(delta_phi(pair_phi, phi1)))
    out.delta_phi_dimuon_jet2[row] = _if(two, abs(delta_phi(pair_phi, phi2)))
    out.zeppenfeld[row] = _if(two, (pair_rapidity - (y1 + y2) / 2) / abs(y1 - y2))


@formula
def _if(present: bool, value: float) -> float:
    return value if present else 0.0
