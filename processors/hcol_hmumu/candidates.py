"""From what `select` found to the events that `kinematic_features` takes.

The chosen objects are copied first, since the features' long sums would wait for each in turn.
"""

from typing import Any, NamedTuple

import numpy as np
from awkward.contents import NumpyArray, RecordArray

from hcol.kernels import Buffer, array_module
from hcol.kernels.kinematics import MUON_MASS
from hcol.kernels.prefetch import prefetch
from hcol.kernels.rows import RowKernel, formula

_OF_MUON, _OF_JET = ("pt", "eta", "phi", "charge"), ("pt", "eta", "phi", "mass")
_FOUND = ("mass", "n_jets", "muon1", "muon2", "jet1", "jet2")
#: How many events early their objects are asked for.
_AHEAD = 12


class Candidates(NamedTuple):
    #: The positions of the selected events in the chunk.
    rows: Buffer
    mass: Buffer
    n_jets: Buffer
    #: The positions of their two leading jets in the chunk, or 0 for an absent one.
    jets: tuple[Buffer, ...]
    #: A layout of records with `muon1`, `muon2`, `n_jets`, `jet1` and `jet2`.
    events: Any


def candidates(
    muons: Any, jets: Any, rows: Buffer, found: dict[str, Buffer], kept: Buffer
) -> Candidates:
    """`found` speaks of the chunk's events at `rows`, and `kept` picks among those."""
    xp, count = array_module(kept), len(kept)
    of_muons = tuple(muons.content.content(name).data for name in _OF_MUON)
    of_jets = tuple(jets.content.content(name).data for name in _OF_JET)
    if len(of_jets[0]) == 0:  # Every event reads a jet, whether it has one or not.
        of_jets = tuple(xp.zeros(1, each.dtype) for each in of_jets)

    def blank(*columns: Buffer) -> tuple[Buffer, ...]:
        return tuple(xp.empty(count, each.dtype) for each in columns)

    # The system provides one large block faster than many small ones.
    picked = [(*each, *blank(of_muons[3])) for each in xp.empty((2, 3, count), of_muons[0].dtype)]
    picked += map(tuple, xp.empty((2, 4, count), of_jets[0].dtype))
    own, places = blank(rows, found["mass"], found["n_jets"]), blank(rows, rows)
    stored = (muons.offsets.data, of_muons), (jets.offsets.data, of_jets)
    _gather(
        count, (kept, rows, tuple(map(found.get, _FOUND)), *stored), (own, places, tuple(picked))
    )

    mass = NumpyArray(xp.full(count, MUON_MASS, of_muons[0].dtype))
    fields = [NumpyArray(own[2])]
    fields += [
        RecordArray([*map(NumpyArray, each), mass], [*_OF_MUON, "mass"]) for each in picked[:2]
    ]
    fields += [RecordArray([*map(NumpyArray, each)], _OF_JET) for each in picked[2:]]
    return Candidates(own[0], own[1], own[2], places, RecordArray(fields, _FOUND[1:]))


@RowKernel
def _gather(row: int, inputs: Any, outputs: Any) -> None:
    kept, rows, (mass, n_jets, muon1, muon2, jet1, jet2), muons, jets = inputs
    own, places, picked = outputs
    ahead = np.uint64(rows[np.uint64(kept[min(row + _AHEAD, len(kept) - 1)])])
    _ask_for(muons[1], np.uint64(muons[0][ahead]))
    _ask_for(jets[1], np.uint64(jets[0][ahead]))
    at = np.uint64(kept[row])
    event = np.uint64(rows[at])
    own[0][row], own[1][row], own[2][row] = event, mass[at], n_jets[at]
    _copy(muons[1], np.uint64(muons[0][event] + muon1[at]), picked[0], row)
    _copy(muons[1], np.uint64(muons[0][event] + muon2[at]), picked[1], row)
    places[0][row] = first = (jets[0][event] + jet1[at]) * (n_jets[at] >= 1)
    places[1][row] = second = (jets[0][event] + jet2[at]) * (n_jets[at] >= 2)
    _copy(jets[1], np.uint64(first), picked[2], row)
    _copy(jets[1], np.uint64(second), picked[3], row)


@formula
def _ask_for(columns: Any, place: Any) -> None:
    prefetch(columns[0], place)
    prefetch(columns[1], place)
    prefetch(columns[2], place)
    prefetch(columns[3], place)


@formula
def _copy(columns: Any, place: Any, into: Any, row: int) -> None:
    into[0][row], into[1][row] = columns[0][place], columns[1][place]
    into[2][row], into[3][row] = columns[2][place], columns[3][place]
