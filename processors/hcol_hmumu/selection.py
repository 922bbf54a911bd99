"""The cuts, as loops over events for the CPU or a GPU."""

from typing import Any, NamedTuple

import numpy as np

from hcol.columns.layouts import ElectronColumns, EventColumns, JetColumns, MuonColumns
from hcol.errors import InputError
from hcol.kernels import Buffer, array_module
from hcol.kernels.kinematics import MUON_MASS, added, delta_r_squared, invariant_mass, pair_momenta
from hcol.kernels.prefetch import prefetch
from hcol.kernels.rows import RowKernel, formula, span
from hcol_hmumu.selection_settings import SelectionSettings

CUTS = ("two_muons", "opposite_charge", "electron_veto", "b_veto", "vbf_veto", "mass_window")
#: Unsigned, as the positions from `span` are.
_FIRST: Any = np.uint64(0)
#: How many events early their objects are asked for.
_AHEAD = 6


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


class CutResults(NamedTuple):
    #: How many of `CUTS` each event passed before it failed one.
    passed: Buffer
    #: The events that passed all, of which `picks` and `mass` speak.
    rows: Buffer
    picks: Picks
    mass: Buffer
    #: For each jet of those events, whether it counts.
    counted_jets: Buffer


def apply_cuts(events: EventColumns, settings: SelectionSettings) -> CutResults:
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
    _dimuon_mass(len(rows), (events.muons, Picks(*picks)), (mass,))

    low, high = settings.mass_window
    # A NaN passes here and in `_overlap`, to be counted later with all else that is not finite.
    inside = (steps == len(CUTS) - 1) & ~((mass < low) | (mass >= high))
    passed = xp.zeros(count, np.uint8)
    passed[rows] = steps + inside
    kept = xp.flatnonzero(inside)
    return CutResults(
        passed, rows[kept], Picks(*picks.take(kept, axis=1)), mass[kept], counted_jets
    )


@RowKernel
def _cut(row: int, inputs: tuple[EventColumns, Thresholds, Buffer], outputs: tuple) -> None:
    events, _, rows = inputs
    _ask_for(events, np.uint64(rows[min(row + _AHEAD, len(rows) - 1)]))
    outputs[0][row] = _cuts_passed(row, inputs, outputs[1], outputs[2])


@formula
def _ask_for(events: EventColumns, event: Any) -> None:
    muons, electrons, jets = events
    for column in (muons.pt, muons.eta, muons.phi):
        prefetch(column, muons.offsets[event])
    for column in (electrons.pt, electrons.eta):
        prefetch(column, electrons.offsets[event])
    for column in (jets.pt, jets.eta, jets.phi):
        # From the middle, since an event's jets often span two lines of the cache.
        prefetch(column, (jets.offsets[event] + jets.offsets[event + np.uint64(1)]) >> 1)
    prefetch(jets.mass, jets.offsets[event])
    prefetch(jets.b_tagged, jets.offsets[event])


@formula
def _cuts_passed(
    row: int, inputs: tuple[EventColumns, Thresholds, Buffer], picks: Picks, counted_jets: Buffer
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

    picks.muon1[row], picks.muon2[row] = muon1, muon2
    picks.jet1[row], picks.jet2[row], picks.n_jets[row] = jet1, jet2, n_jets
    if n_jets >= 2 and abs(np.float64(jets.eta[jet1]) - jets.eta[jet2]) > cuts.vbf_delta_eta:
        one, other = pair_momenta(jet_at(jets, jet1), jet_at(jets, jet2))
        return 4 if invariant_mass(added(one, other)) > cuts.vbf_mass else 5
    return 5


@RowKernel
def _dimuon_mass(row: int, inputs: tuple[MuonColumns, Picks], outputs: tuple) -> None:
    muons, picks = inputs
    one, other = pair_momenta(muon_at(muons, picks.muon1[row]), muon_at(muons, picks.muon2[row]))
    outputs[0][row] = invariant_mass(added(one, other))


@formula
def _accepted(
    objects: MuonColumns | ElectronColumns | JetColumns, index: int, pt: float, eta: float
) -> bool:
    return (objects.pt[index] > pt) & (abs(objects.eta[index]) < eta)


@formula
def _overlap(jets: JetColumns, jet: int, muons: MuonColumns, muon: int, cuts: Thresholds) -> bool:
    squared = delta_r_squared(jets.eta[jet], jets.phi[jet], muons.eta[muon], muons.phi[muon])
    return squared <= cuts.jet_muon_distance * cuts.jet_muon_distance


@formula
def muon_at(muons: MuonColumns, muon: int) -> tuple[float, float, float, float]:
    return muons.pt[muon], muons.eta[muon], muons.phi[muon], MUON_MASS


@formula
def jet_at(jets: JetColumns, jet: int) -> tuple[float, float, float, float]:
    return jets.pt[jet], jets.eta[jet], jets.phi[jet], jets.mass[jet]
