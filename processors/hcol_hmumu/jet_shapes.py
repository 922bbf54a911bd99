"""The substructure of a chunk's jets, measured once however many shifts select them."""

from collections.abc import Callable

import numpy as np

from hcol.columns.layouts import Jets
from hcol.kernels import Buffer, array_module
from hcol.kernels.jets import OVER_JET_PT, Constituents, JetAxes, substructure
from hcol_hmumu.features import SUBSTRUCTURE
from hcol_hmumu.selection import Picks


class JetShapes:
    """A shift changes neither a jet's axis nor its constituents, so jets are kept at pT = 1."""

    def __init__(
        self, jets: Jets, constituents: Callable[[Buffer], Constituents], beta: float
    ) -> None:
        xp = array_module(jets.pt)
        self._constituents, self._beta = constituents, beta
        self._measured = xp.empty((len(SUBSTRUCTURE), 0))
        #: Each jet's column of `_measured`, or -1.
        self._slots = xp.full(len(jets.pt), -1)

    def of(self, jets: Jets, picks: Picks) -> Buffer:
        """One float32 row for each variable of the first jet, and then of the second."""
        xp, count = array_module(jets.pt), len(picks.n_jets)
        shapes = xp.zeros((2, len(SUBSTRUCTURE), count), np.float32)
        with_one, with_two = (xp.flatnonzero(picks.n_jets > rank) for rank in range(2))
        if len(with_one):
            chosen = xp.concatenate([picks.jet1[with_one], picks.jet2[with_two]]).astype(np.int64)
            self._measure_new(jets, chosen)
            slots, per_pt = self._slots[chosen], 1 / jets.pt[chosen].astype(np.float64)
            for first, second, name, row in zip(*shapes, SUBSTRUCTURE, self._measured, strict=True):
                values = row[slots] * per_pt if name in OVER_JET_PT else row[slots]
                values = values.astype(np.float32)
                first[with_one], second[with_two] = values[: len(with_one)], values[len(with_one) :]
        return shapes.reshape(2 * len(SUBSTRUCTURE), count)

    def _measure_new(self, jets: Jets, chosen: Buffer) -> None:
        xp = array_module(chosen)
        # In stored order, their constituents are read in one sweep.
        new = xp.sort(chosen[self._slots[chosen] < 0])
        if len(new) == 0:
            return
        axes = JetAxes(xp.ones(len(new)), jets.eta[new], jets.phi[new])
        result = substructure(axes, self._constituents(new), self._beta)
        self._slots[new] = self._measured.shape[1] + xp.arange(len(new))
        rows = xp.stack([getattr(result, name).astype(np.float64) for name in SUBSTRUCTURE])
        self._measured = xp.concatenate([self._measured, rows], axis=1)
