"""The S features of selected events, for the CPU or a GPU."""

import math
from typing import Any, NamedTuple

import numpy as np

from hcol.columns.layouts import EventColumns, JetColumns, MuonColumns
from hcol.kernels import Buffer, array_module
from hcol.kernels.kinematics import (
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
from hcol.kernels.rows import RowKernel, formula
from hcol_hmumu.features import KINEMATIC, KinematicColumns
from hcol_hmumu.selection import Picks, jet_at, muon_at


class _Momenta(NamedTuple):
    pt: Buffer
    eta: Buffer
    phi: Buffer
    mass: Buffer


class _Picked(NamedTuple):
    """One row for each selected event."""

    #: Whether the first muon is.
    negative: Buffer
    muon1: _Momenta
    muon2: _Momenta
    jet1: _Momenta
    jet2: _Momenta


def kinematic_features(events: EventColumns, picks: Picks) -> tuple[Buffer, Buffer]:
    """A float32 row for each of `KINEMATIC`, with 0 for an absent jet; and where all are finite."""
    xp, count, (muons, _, jets) = array_module(picks.n_jets), len(picks.n_jets), events
    if len(jets.pt) == 0:
        # Every row reads a jet, whether it has one or not.
        jets = JetColumns(*(xp.zeros(1, column.dtype) for column in jets))
    momenta = (
        _Momenta(*xp.empty((4, count), kind.pt.dtype)) for kind in (muons, muons, jets, jets)
    )
    picked = _Picked(xp.empty(count, np.bool_), *momenta)
    _gather(count, (muons, jets, picks), picked)
    features, finite = xp.empty((len(KINEMATIC), count), np.float32), xp.empty(count, np.bool_)
    _describe(count, (picked, picks.n_jets), (KinematicColumns(*features), finite))
    return features, finite


@RowKernel
def _gather(row: int, inputs: tuple[MuonColumns, JetColumns, Picks], out: Any) -> None:
    """Apart from `_describe`, whose long body would wait for each scattered read in turn."""
    muons, jets, picks = inputs
    for muon, into in ((picks.muon1[row], out.muon1), (picks.muon2[row], out.muon2)):
        into.pt[row], into.eta[row], into.phi[row], _ = muon_at(muons, muon)
    for jet, into in ((picks.jet1[row], out.jet1), (picks.jet2[row], out.jet2)):
        into.pt[row], into.eta[row], into.phi[row], into.mass[row] = jet_at(jets, jet)
    out.negative[row] = muons.negative[picks.muon1[row]]


@RowKernel
def _describe(row: int, inputs: tuple, outputs: tuple) -> None:
    """Has no branch, so that the CPU does several rows at once: absent jets are zeroed after."""
    (picked, n_jets), (out, finite) = inputs, outputs
    muon1, muon2 = muon_at(picked.muon1, row), muon_at(picked.muon2, row)
    (pt1, eta1, phi1, _), (pt2, eta2, _, _) = muon1, muon2
    leading, trailing = pair_momenta(muon1, muon2)
    pair = added(leading, trailing)
    mass, pair_rapidity = invariant_mass(pair), rapidity(pair)
    out.cos_theta_cs[row], out.phi_cs[row] = collins_soper(leading, trailing, picked.negative[row])
    out.dimuon_pt[row], out.dimuon_rapidity[row] = transverse_momentum(pair), pair_rapidity
    out.muon1_eta[row], out.muon2_eta[row] = eta1, eta2
    out.muon1_pt_over_mass[row], out.muon2_pt_over_mass[row] = pt1 / mass, pt2 / mass

    pair_eta, pair_phi = pseudorapidity(pair), phi1 + azimuth(pair)
    jet1, jet2 = jet_at(picked.jet1, row), jet_at(picked.jet2, row)
    (pt1, eta1, phi1, _), (pt2, eta2, phi2, _) = jet1, jet2
    one, two = n_jets[row] >= 1, n_jets[row] >= 2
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

    all_finite = True
    for column in out:
        all_finite &= abs(column[row]) < np.float32(math.inf)
    finite[row] = all_finite


@formula
def _if(present: bool, value: float) -> float:
    return value if present else 0.0
