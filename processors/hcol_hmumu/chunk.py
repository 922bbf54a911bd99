"""One chunk of `processor`'s events, read once and then selected as it is and under each shift.

The substructure of its jets is measured once, however many shifts select them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hcol.columns import Branches, beside, gather_rows, row_of_each, to_gpu, to_host
from hcol.columns.corrections import Chosen, Corrections
from hcol.columns.layouts import EventColumns, JetColumns, Layout
from hcol.kernels import Buffer, array_module, cutflow
from hcol.kernels.jets.shapes import Constituents, JetAxes, substructure
from hcol.kernels.rows import map_leaves
from hcol_hmumu.features import JET1_SUBSTRUCTURE, JET2_SUBSTRUCTURE, KINEMATIC, SUBSTRUCTURE
from hcol_hmumu.kinematic_features import kinematic_features
from hcol_hmumu.selection import CUTS, Picks, apply_cuts
from hcol_hmumu.selection_settings import SelectionSettings

#: The variables that are inversely proportional to the jet's pT. The rest do not depend on it.
_OVER_JET_PT = ("girth", "rms_pt", "pull_eta", "pull_phi")


class JetShapes:
    """A shift changes neither a jet's axis nor its constituents, so jets are kept at pT = 1."""

    def __init__(
        self, jets: JetColumns, constituents: Callable[[Buffer], Constituents], beta: float
    ) -> None:
        xp = array_module(jets.pt)
        self._constituents, self._beta = constituents, beta
        self._measured = xp.empty((len(SUBSTRUCTURE), 0))
        #: Each jet's column of `_measured`, or -1.
        self._slots = xp.full(len(jets.pt), -1)

    def of(self, jets: JetColumns, picks: Picks) -> Buffer:
        """One float32 row for each variable of the first jet, and then of the second."""
        xp, count = array_module(jets.pt), len(picks.n_jets)
        shapes = xp.zeros((2, len(SUBSTRUCTURE), count), np.float32)
        with_one, with_two = (xp.flatnonzero(picks.n_jets > rank) for rank in range(2))
        if len(with_one):
            chosen = xp.concatenate([picks.jet1[with_one], picks.jet2[with_two]]).astype(np.int64)
            self._measure_new(jets, chosen)
            slots, per_pt = self._slots[chosen], 1 / jets.pt[chosen].astype(np.float64)
            for first, second, name, row in zip(*shapes, SUBSTRUCTURE, self._measured, strict=True):
                values = row[slots] * per_pt if name in _OVER_JET_PT else row[slots]
                values = values.astype(np.float32)
                first[with_one], second[with_two] = values[: len(with_one)], values[len(with_one) :]
        return shapes.reshape(2 * len(SUBSTRUCTURE), count)

    def _measure_new(self, jets: JetColumns, chosen: Buffer) -> None:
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


@dataclass(frozen=True)
class Selected:
    #: How many cuts each event of the chunk passed.
    passed: np.ndarray
    #: The events that passed all, of which the rest speaks.
    rows: np.ndarray
    #: `mass`, `n_jets` and the features, on the device that computed them.
    columns: dict[str, Buffer]
    #: The full weights, by variation.
    weights: dict[str, np.ndarray]


class ChunkSelection:
    def __init__(
        self,
        branches: Branches,
        layout: Layout,
        settings: SelectionSettings,
        corrections: Corrections,
        *,
        with_substructure: bool,
        device: str,
    ) -> None:
        self.layout = layout
        self._branches, self._settings, self._corrections = branches, settings, corrections
        stored = layout.events(branches)
        self._events = map_leaves(to_gpu, stored) if device == "cuda" else stored
        self._shapes = None
        if with_substructure:
            constituents = partial(_constituents, branches, layout, stored.jets.pt)
            self._shapes = JetShapes(self._events.jets, constituents, settings.c1_beta)
        self._weights = layout.weights(branches)
        self._filters = corrections.filters(branches, layout)
        self._cuts = (*self._filters, *CUTS, "finite_features")

    def nominal(self) -> Selected:
        return self._select(self._events, vary_weights=True)

    def shifts(self) -> Iterator[tuple[str, Selected]]:
        if not self.layout.is_data:
            for name, events in self._corrections.shifted(self._branches, self._events):
                yield name, self._select(events, vary_weights=False)

    def cutflow(self, selected: Selected) -> dict[str, dict[str, float]]:
        steps = cutflow(self._cuts, selected.passed, self._weights)
        if self._corrections.reweights:
            corrected = float(selected.weights["nominal"].sum())
            steps["scale_factors"] = {"events": len(selected.rows), "weight": corrected}
        return steps

    def table(self, selected: Selected) -> dict[str, Buffer]:
        weights = {
            "weight" if name == "nominal" else f"weight_{name}": values
            for name, values in selected.weights.items()
        }
        return self.layout.identity(self._branches, selected.rows) | weights | selected.columns

    def _select(self, events: EventColumns, *, vary_weights: bool) -> Selected:
        passed, rows, picks, mass, counted_jets = apply_cuts(events, self._settings)
        xp, passed, rows = array_module(mass), to_host(passed), to_host(rows)
        if self._filters:
            for passing in reversed(self._filters.values()):
                passed = (passed + 1) * passing
            rows, picks, mass = _only(passed[rows] == len(self._cuts) - 1, (rows, picks, mass))

        features, finite = kinematic_features(events, picks)
        finite &= xp.isfinite(mass)
        columns = {"mass": mass, "n_jets": picks.n_jets.astype(np.int32)}
        columns.update(zip(KINEMATIC, features, strict=True))
        if self._shapes:
            shapes = self._shapes.of(events.jets, picks)
            columns.update(zip(JET1_SUBSTRUCTURE + JET2_SUBSTRUCTURE, shapes, strict=True))
            finite &= xp.isfinite(shapes).all(axis=0)
        if not finite.all():
            rows, picks, values = _only(finite, (rows, picks, tuple(columns.values())))
            columns = dict(zip(columns, values, strict=True))
        passed[rows] = len(self._cuts)

        weights = {"nominal": self._weights[rows].astype(np.float64)}
        if self._corrections.reweights and not self.layout.is_data:
            chosen = partial(_chosen, events, rows, picks, counted_jets)
            factors = self._corrections.factors(self._branches, rows, chosen, vary=vary_weights)
            weights = {name: weights["nominal"] * factor for name, factor in factors.items()}
        return Selected(passed, rows, columns, weights)


def _constituents(branches: Branches, layout: Layout, pt: Buffer, chosen: Buffer) -> Constituents:
    """Found on the device that holds the jets' stored `pt`, and moved to that of `chosen`."""
    found = layout.constituents(branches, beside(pt, chosen))
    return map_leaves(partial(beside, chosen), found)


def _only(keep: Buffer, columns: tuple) -> tuple:
    return map_leaves(lambda column: column[beside(column, keep)], columns)


def _chosen(
    events: EventColumns, rows: np.ndarray, picks: Picks, counted_jets: Buffer, kind: str
) -> Chosen:
    """The two muons, or all the counted jets, of the events at `rows`."""
    if kind == "muon":
        both = np.concatenate([to_host(picks.muon1), to_host(picks.muon2)], dtype=np.int64)
        return Chosen(events.muons, both, np.tile(np.arange(len(rows)), 2))
    offsets, positions = gather_rows(to_host(events.jets.offsets), rows)
    counted = to_host(counted_jets)[positions]
    return Chosen(events.jets, positions[counted], row_of_each(offsets)[counted])
