"""One chunk of events, read once and then selected as it is and under each object shift."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.buffers import beside, to_gpu, to_host
from hcol.columns.corrections import Chosen, Corrections
from hcol.columns.event_model import Events, Jets, Layout
from hcol.kernels.cutflow import cutflow
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.rows import map_leaves
from hcol.kernels.substructure import JetAxes, substructure
from hcol_hmumu.features import JET1_SUBSTRUCTURE, JET2_SUBSTRUCTURE, SUBSTRUCTURE
from hcol_hmumu.selection import CUTS, KINEMATIC_FEATURES, Verdicts, apply_cuts, describe
from hcol_hmumu.selection_settings import SelectionSettings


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


class Chunk:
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
        self._with_substructure = with_substructure
        self._stored = layout.events(branches)
        self._events = map_leaves(to_gpu, self._stored) if device == "cuda" else self._stored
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

    def _select(self, events: Events, *, vary_weights: bool) -> Selected:
        verdicts = apply_cuts(events, self._settings)
        passed = to_host(verdicts.passed)
        for passing in reversed(self._filters.values()):
            passed = (passed + 1) * passing
        rows = np.flatnonzero(passed == len(self._cuts) - 1)

        device_rows = beside(verdicts.passed, rows)
        mass, n_jets, features, finite = describe(events, verdicts, device_rows)
        columns = {"mass": mass, "n_jets": n_jets}
        columns.update(zip(KINEMATIC_FEATURES, features, strict=True))
        if self._with_substructure:
            shapes = self._substructure(events.jets, verdicts.picks[device_rows, 2:4], n_jets)
            finite &= array_module(shapes).isfinite(shapes).all(axis=0)
            columns.update(zip(JET1_SUBSTRUCTURE + JET2_SUBSTRUCTURE, shapes, strict=True))
        if not finite.all():
            rows = rows[to_host(finite)]
            columns = {name: column[finite] for name, column in columns.items()}
        passed[rows] = len(self._cuts)

        weights = {"nominal": self._weights[rows].astype(np.float64)}
        if self._corrections.reweights and not self.layout.is_data:
            chosen = partial(_chosen, events, verdicts, rows)
            factors = self._corrections.factors(self._branches, rows, chosen, vary=vary_weights)
            weights = {name: weights["nominal"] * factor for name, factor in factors.items()}
        return Selected(passed, rows, columns, weights)

    def _substructure(self, jets: Jets, leading: Buffer, n_jets: Buffer) -> Buffer:
        """Features by events, for the first and then the second of the `leading` jets."""
        xp = array_module(leading)
        shapes = xp.zeros((2, len(SUBSTRUCTURE), len(leading)), np.float32)
        rows, ranks = xp.nonzero(n_jets[:, None] > xp.arange(2))
        if len(rows):
            chosen = leading[rows, ranks]
            stored = self.layout.constituents(self._branches, beside(self._stored.jets.pt, chosen))
            axes = JetAxes(jets.pt[chosen], jets.eta[chosen], jets.phi[chosen])
            constituents = map_leaves(partial(beside, chosen), stored)
            measured = substructure(axes, constituents, self._settings.c1_beta)
            for feature, name in enumerate(SUBSTRUCTURE):
                shapes[ranks, feature, rows] = getattr(measured, name)
        return shapes.reshape(2 * len(SUBSTRUCTURE), len(leading))


def _chosen(events: Events, verdicts: Verdicts, rows: np.ndarray, kind: str) -> Chosen:
    """The two muons, or all the counted jets, of the events at `rows`."""
    if kind == "muon":
        return Chosen(events.muons, to_host(verdicts.picks)[rows, :2].ravel())
    selected = np.zeros(len(verdicts.passed), bool)
    selected[rows] = True
    in_selected = np.repeat(selected, np.diff(to_host(events.jets.offsets)))
    return Chosen(events.jets, np.flatnonzero(in_selected & to_host(verdicts.counted_jets)))
