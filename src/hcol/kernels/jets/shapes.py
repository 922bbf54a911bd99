"""Jet substructure over flat buffers."""

import math
from typing import NamedTuple

import numpy as np

from hcol.errors import InputError
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.elementary import sin_cos, sinh_cosh
from hcol.kernels.jets.energy_correlation import sum_pairs
from hcol.kernels.kinematics import delta_phi
from hcol.kernels.rows import RowKernel, formula, span

#: C1 takes time in proportion to the square of a jet's size: about twenty seconds at this one.
MAX_CONSTITUENTS = 50_000
#: The variables that are inversely proportional to the jet's pT. The rest do not depend on it.
OVER_JET_PT = ("girth", "rms_pt", "pull_eta", "pull_phi")


class JetAxes(NamedTuple):
    pt: Buffer
    eta: Buffer
    phi: Buffer


class Constituents(NamedTuple):
    """Those of jet `i` are at `offsets[i]:offsets[i + 1]`."""

    offsets: Buffer
    pt: Buffer
    eta: Buffer
    phi: Buffer
    charged: Buffer


class Substructure(NamedTuple):
    """One value per jet; `hcol.jet_substructure` gives the definitions."""

    n_track: Buffer
    girth: Buffer
    broadening: Buffer
    c1: Buffer
    rms_pt: Buffer
    pull_eta: Buffer
    pull_phi: Buffer


def substructure(jets: JetAxes, constituents: Constituents, beta: float) -> Substructure:
    """The substructure of each jet, on the device that holds the buffers."""
    xp, count = array_module(jets.pt), len(jets.pt)
    if len(constituents.pt) > MAX_CONSTITUENTS:
        largest = int(xp.diff(constituents.offsets).max())
        if largest > MAX_CONSTITUENTS:
            raise InputError(
                f"a jet has {largest:,} constituents, and the limit is {MAX_CONSTITUENTS:,}: "
                "give each jet its own list"
            )
    jets = JetAxes(*(xp.ascontiguousarray(column, np.float64) for column in jets))
    result = Substructure(xp.empty(count, np.int64), *xp.empty((6, count)))
    sum_pairs(count, (jets, constituents, float(beta)), (result.c1,))
    _sum_constituents(count, (jets, constituents), result)
    return result


@RowKernel
def _sum_constituents(jet: int, inputs: tuple[JetAxes, Constituents], result: Substructure) -> None:
    """Everything but C1's sum over pairs, which `result.c1` holds already and is scaled here."""
    jets, constituents = inputs
    axis_eta, axis_phi = jets.eta[jet], jets.phi[jet]
    axis_sinh, axis_cosh = sinh_cosh(axis_eta)
    axis_tanh = axis_sinh / axis_cosh
    tracks = np.int64(0)
    sum_pt = sum_p = track_pt_squared = girth = sum_kt = pull_eta = pull_phi = 0.0
    for index in span(constituents.offsets, jet):
        pt = np.float64(constituents.pt[index])
        along = np.float64(constituents.eta[index]) - axis_eta
        around = delta_phi(constituents.phi[index], axis_phi)
        moment = pt * math.sqrt(along * along + around * around)
        sum_pt, girth = _plus(sum_pt, pt), _plus(girth, moment)
        pull_eta, pull_phi = _plus(pull_eta, moment * along), _plus(pull_phi, moment * around)
        charged = constituents.charged[index]
        tracks += np.int64(charged)
        track_pt_squared = _plus(track_pt_squared, pt * pt if charged else 0.0)

        # |p × axis| and |p| / cosh η_jet, from differences so that nothing cancels.
        (sinh, cosh), (sin, cos) = sinh_cosh(along), sin_cos(around)
        in_plane = sinh + axis_tanh * (cosh - cos)
        sum_kt = _plus(sum_kt, pt * math.sqrt(sin * sin + in_plane * in_plane))
        sum_p = _plus(sum_p, pt * (cosh + axis_tanh * sinh))

    per_jet_pt = (
        1 / jets.pt[jet] if constituents.offsets[jet + 1] > constituents.offsets[jet] else 0.0
    )
    result.n_track[jet] = tracks
    result.girth[jet] = girth * per_jet_pt
    result.pull_eta[jet] = pull_eta * per_jet_pt
    result.pull_phi[jet] = pull_phi * per_jet_pt
    result.rms_pt[jet] = math.sqrt(track_pt_squared / tracks) * per_jet_pt if tracks else 0.0
    if sum_pt == 0:
        result.broadening[jet] = result.c1[jet] = 0.0
    else:
        result.broadening[jet] = sum_kt / (sum_p * axis_cosh)
        # The pair sum's fast power does not pass on a NaN angle, and the girth does.
        result.c1[jet] = result.c1[jet] / (sum_pt * sum_pt) if math.isfinite(girth) else math.nan


@formula(fastmath={"reassoc"})
def _plus(total: float, term: float) -> float:
    """An addition that may be regrouped, which lets the CPU take several constituents at once."""
    return total + term
