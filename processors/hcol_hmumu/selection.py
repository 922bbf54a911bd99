"""The cuts and the kinematic features, each one loop over events, for the CPU or a GPU."""

import math
from typing import NamedTuple

import numpy as np

from hcol.columns.event_model import Electrons, Events, Jets, Muons
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.kinematics import (
    MUON_MASS,
    added,
    collins_soper,
    delta_phi,
    delta_r_squared,
    invariant_mass,
    pair_momenta,
    pseudorapidity,
    rapidity,
    transverse_momentum,
)
from hcol.kernels.rows import RowKernel, formula
from hcol_hmumu.features import DIMUON, ONE_JET, TWO_JETS
from hcol_hmumu.selection_settings import SelectionSettings

CUTS = ("two_muons", "opposite_charge", "electron_veto", "b_veto", "vbf_veto", "mass_window")
KINEMATIC_FEATURES = (*DIMUON, *ONE_JET, *TWO_JETS)
_NONE = -1
_FIRST_JET, _SECOND_JET, _END = len(DIMUON), len(DIMUON) + len(ONE_JET), len(KINEMATIC_FEATURES)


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
    mass_window: tuple[float, float]


class Verdicts(NamedTuple):
    #: How many of `CUTS` each event passed before it failed one.
    passed: Buffer
    #: For events that passed all: the positions of μ1, μ2, j1 and j2, and the number of jets.
    picks: Buffer
    #: For each jet of those events, whether it counts.
    counted_jets: Buffer


class Dimuons(NamedTuple):
    mass: Buffer
    n_jets: Buffer
    #: One row for each of `KINEMATIC_FEATURES`.
    features: Buffer
    finite: Buffer


def apply_cuts(events: Events, settings: SelectionSettings) -> Verdicts:
    xp, count = array_module(events.muons.pt), len(events.muons.offsets) - 1
    verdicts = Verdicts(
        xp.empty(count, np.uint8),
        xp.empty((count, 5), np.int64),
        xp.zeros(len(events.jets.pt), np.bool_),
    )
    thresholds = Thresholds(*(getattr(settings, name) for name in Thresholds._fields))
    _cut(count, (events, thresholds), verdicts)
    return verdicts


def describe(events: Events, verdicts: Verdicts, rows: Buffer) -> Dimuons:
    """The mass and kinematic features of the events at `rows`, which passed every cut."""
    xp, count = array_module(rows), len(rows)
    dimuons = Dimuons(
        xp.empty(count),
        xp.empty(count, np.int32),
        xp.empty((len(KINEMATIC_FEATURES), count), np.float32),
        xp.empty(count, np.bool_),
    )
    _describe(count, (events, verdicts.picks, rows), dimuons)
    return dimuons


@RowKernel
def _cut(event: int, inputs: tuple[Events, Thresholds], verdicts: Verdicts) -> None:
    verdicts.passed[event] = _cuts_passed(event, inputs[0], inputs[1], verdicts)


@formula
def _cuts_passed(event: int, events: Events, cuts: Thresholds, verdicts: Verdicts) -> int:
    muons, electrons, jets = events
    n_muons, muon1, muon2 = 0, _NONE, _NONE
    for muon in range(muons.offsets[event], muons.offsets[event + 1]):
        if muons.identified[muon] & _accepted(muons, muon, cuts.muon_pt, cuts.muon_eta):
            n_muons, muon1, muon2 = n_muons + 1, muon2, muon
    if n_muons != 2:
        return 0
    if muons.negative[muon1] == muons.negative[muon2]:
        return 1
    if muons.pt[muon2] > muons.pt[muon1]:
        muon1, muon2 = muon2, muon1

    for electron in range(electrons.offsets[event], electrons.offsets[event + 1]):
        if electrons.identified[electron] & _accepted(
            electrons, electron, cuts.electron_pt, cuts.electron_eta
        ):
            return 2

    n_jets, jet1, jet2 = 0, _NONE, _NONE
    for jet in range(jets.offsets[event], jets.offsets[event + 1]):
        if not _accepted(jets, jet, cuts.jet_pt, cuts.jet_eta):
            continue
        if _overlap(jets, jet, muons, muon1, cuts) | _overlap(jets, jet, muons, muon2, cuts):
            continue
        if jets.b_tagged[jet] and abs(jets.eta[jet]) < cuts.b_jet_eta:
            return 3
        verdicts.counted_jets[jet] = True
        if n_jets == 0 or jets.pt[jet] > jets.pt[jet1]:
            jet1, jet2 = jet, jet1
        elif n_jets == 1 or jets.pt[jet] > jets.pt[jet2]:
            jet2 = jet
        n_jets += 1

    if n_jets >= 2 and abs(np.float64(jets.eta[jet1]) - jets.eta[jet2]) > cuts.vbf_delta_eta:
        one, other = pair_momenta(_jet(jets, jet1), _jet(jets, jet2))
        if invariant_mass(added(one, other)) > cuts.vbf_mass:
            return 4

    one, other = pair_momenta(_muon(muons, muon1), _muon(muons, muon2))
    mass = invariant_mass(added(one, other))
    # A NaN passes here and in `_overlap`, to be counted later with all else that is not finite.
    if mass < cuts.mass_window[0] or mass >= cuts.mass_window[1]:
        return 5
    for slot, value in enumerate((muon1, muon2, jet1, jet2, n_jets)):
        verdicts.picks[event, slot] = value
    return 6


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
def _describe(row: int, inputs: tuple[Events, Buffer, Buffer], dimuons: Dimuons) -> None:
    (muons, _, jets), picks, rows = inputs
    event = rows[row]
    muon1, muon2, jet1, jet2 = picks[event, 0], picks[event, 1], picks[event, 2], picks[event, 3]
    n_jets = picks[event, 4]

    leading, trailing = pair_momenta(_muon(muons, muon1), _muon(muons, muon2))
    pair = added(leading, trailing)
    mass, pair_rapidity = invariant_mass(pair), rapidity(pair)
    lepton, antilepton = (leading, trailing) if muons.negative[muon1] else (trailing, leading)
    cos_theta, phi = collins_soper(lepton, antilepton)
    dimuons.mass[row], dimuons.n_jets[row] = mass, n_jets
    dimuons.finite[row] = math.isfinite(mass)
    values = (
        transverse_momentum(pair),
        pair_rapidity,
        phi,
        cos_theta,
        np.float64(muons.eta[muon1]),
        np.float64(muons.eta[muon2]),
        muons.pt[muon1] / mass,
        muons.pt[muon2] / mass,
    )
    _store(dimuons, row, 0, values)
    for feature in range(_FIRST_JET, _END):
        dimuons.features[feature, row] = 0
    if n_jets == 0:
        return

    pair_eta, pair_phi = pseudorapidity(pair), muons.phi[muon1] + math.atan2(pair.py, pair.px)
    eta1, phi1 = np.float64(jets.eta[jet1]), jets.phi[jet1]
    distance = math.sqrt(delta_r_squared(pair_eta, pair_phi, eta1, phi1))
    _store(dimuons, row, _FIRST_JET, (np.float64(jets.pt[jet1]), eta1, distance))
    if n_jets == 1:
        return

    eta2, phi2 = np.float64(jets.eta[jet2]), jets.phi[jet2]
    first, second = pair_momenta(_jet(jets, jet1), _jet(jets, jet2))
    y1, y2 = rapidity(first), rapidity(second)
    dijet = (
        np.float64(jets.pt[jet2]),
        eta2,
        invariant_mass(added(first, second)),
        abs(eta1 - eta2),
        abs(delta_phi(phi1, phi2)),
        abs(pair_eta - eta1),
        abs(pair_eta - eta2),
        abs(delta_phi(pair_phi, phi1)),
        abs(delta_phi(pair_phi, phi2)),
        (pair_rapidity - (y1 + y2) / 2) / abs(y1 - y2),
    )
    _store(dimuons, row, _SECOND_JET, dijet)


@formula
def _store(dimuons: Dimuons, row: int, first: int, values: tuple[float, ...]) -> None:
    """Write features from number `first` on, and note any that is not finite in float32."""
    finite = dimuons.finite[row]
    for slot, value in enumerate(values):
        narrowed = np.float32(value)
        dimuons.features[first + slot, row] = narrowed
        finite &= math.isfinite(narrowed)
    dimuons.finite[row] = finite
