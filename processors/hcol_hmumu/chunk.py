"""One chunk of `processor`'s events, read once and then selected as it is and under each shift.

The physics is in `selection` and `kinematic_features`. The substructure of the chunk's jets is
measured once, however many shifts select them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import IndexedArray

from hcol.columns import Branches, beside, to_gpu, to_host
from hcol.columns.corrections import Corrections
from hcol.columns.layouts import Layout
from hcol.kernels import Buffer, array_module, cutflow
from hcol.kernels.jets.shapes import JetAxes, substructure
from hcol.kernels.rows import map_leaves
from hcol_hmumu.candidates import candidates
from hcol_hmumu.features import JET1_SUBSTRUCTURE, JET2_SUBSTRUCTURE, SUBSTRUCTURE
from hcol_hmumu.kinematic_features import kinematic_features, only_finite
from hcol_hmumu.selection import CUTS, good_jets, good_muons, select
from hcol_hmumu.selection_settings import SelectionSettings

#: The variables that are inversely proportional to the jet's pT. The rest do not depend on it.
_OVER_JET_PT = ("girth", "rms_pt", "pull_eta", "pull_phi")


class JetShapes:
    """A shift changes neither a jet's axis nor its constituents, so jets are kept at pT = 1."""

    def __init__(self, jets: JetAxes, constituents: Callable[[Buffer], tuple], beta: float) -> None:
        xp = array_module(jets.pt)
        self._jets = jets
        self._constituents, self._beta = constituents, beta
        self._measured = xp.empty((len(SUBSTRUCTURE), 0))
        #: Each jet's column of `_measured`, or -1.
        self._slots = xp.full(len(jets.pt), -1)

    def of(self, pt: Buffer, jet1: Buffer, jet2: Buffer, n_jets: Buffer) -> Buffer:
        """One float32 row for each variable of the jets at `jet1`, and then of those at `jet2`."""
        xp, count = array_module(pt), len(n_jets)
        shapes = xp.zeros((2, len(SUBSTRUCTURE), count), np.float32)
        with_one, with_two = (xp.flatnonzero(n_jets > rank) for rank in range(2))
        if len(with_one):
            chosen = xp.concatenate([jet1[with_one], jet2[with_two]]).astype(np.int64)
            self._measure_new(chosen)
            slots, per_pt = self._slots[chosen], 1 / pt[chosen].astype(np.float64)
            for first, second, name, row in zip(*shapes, SUBSTRUCTURE, self._measured, strict=True):
                values = row[slots] * per_pt if name in _OVER_JET_PT else row[slots]
                values = values.astype(np.float32)
                first[with_one], second[with_two] = values[: len(with_one)], values[len(with_one) :]
        return shapes.reshape(2 * len(SUBSTRUCTURE), count)

    def _measure_new(self, chosen: Buffer) -> None:
        xp, jets = array_module(chosen), self._jets
        # In stored order, their constituents are read in one sweep.
        new = xp.sort(chosen[self._slots[chosen] < 0])
        if len(new) == 0:
            return
        axes = JetAxes(xp.ones(len(new)), jets.eta[new], jets.phi[new])
        constituents, weights = self._constituents(new)
        result = substructure(axes, constituents, self._beta, weights)
        self._slots[new] = self._measured.shape[1] + xp.arange(len(new))
        rows = xp.stack([getattr(result, name).astype(np.float64) for name in SUBSTRUCTURE])
        self._measured = xp.concatenate([self._measured, rows], axis=1)


@dataclass(frozen=True)
class Selected:
    #: How many of `CUTS` were passed by each event that came as far as those.
    passed: np.ndarray
    #: The events that passed all, of which the rest speaks.
    rows: np.ndarray
    #: `mass`, `n_jets` and, if rows are kept, the features. They are on the events' device.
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
        keep_rows: bool,
        device: str,
    ) -> None:
        self.layout, self._keep_rows, self._device = layout, keep_rows, device
        self._branches, self._settings, self._corrections = branches, settings, corrections
        self._stored = corrections.events(branches, layout)
        self._shapes = None
        if with_substructure:
            stored = self._stored.layout.content("Jet").content
            jets = {name: stored.content(name).data for name in JetAxes._fields}
            axes = JetAxes(*(self._on_device(jets[name]) for name in JetAxes._fields))
            constituents = partial(_constituents, branches, layout, jets["pt"])
            self._shapes = JetShapes(axes, constituents, settings.c1_beta)
        self._weights = layout.weights(branches)

        filters = corrections.filters(self._stored)
        self._cuts = (*filters, *CUTS, "finite_features")
        self._filters_passed = np.zeros(len(branches), np.uint8)
        # Most events of a real sample have no pair of muons, and need no more than this.
        muons = self._stored.layout.content("Muon").offsets.data
        paired = muons[1:] > muons[:-1] + 1
        for passing in reversed(filters.values()):
            self._filters_passed = (self._filters_passed + 1) * passing
            paired &= beside(paired, passing)
        self._paired = array_module(paired).flatnonzero(paired)

    def variations(self) -> Iterator[tuple[str, Selected]]:
        """`nominal`, and then each shift."""
        for name, events in self._corrections.variations(self._stored):
            yield name, self._select(events, vary_weights=name == "nominal")

    def cutflow(self, selected: Selected) -> dict[str, dict[str, float]]:
        passed = self._filters_passed.copy()
        passed[to_host(self._paired)] = selected.passed + self._cuts.index(CUTS[0])
        passed[selected.rows] = len(self._cuts)
        steps = cutflow(self._cuts, passed, self._weights)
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

    def _select(self, events: ak.Array, *, vary_weights: bool) -> Selected:
        found = self._call(select, _at(events.layout, self._paired), self._settings)
        xp, steps = array_module(self._paired), found["passed"]
        kept = xp.flatnonzero(steps == len(CUTS))
        muons, jets = (events.layout.content(kind) for kind in ("Muon", "Jet"))
        chosen = candidates(muons, jets, self._paired, found, kept)
        rows, columns = to_host(chosen.rows), {"mass": chosen.mass, "n_jets": chosen.n_jets}
        columns |= self._call(kinematic_features if self._keep_rows else only_finite, chosen.events)

        finite = columns.pop("finite") & xp.isfinite(columns["mass"])
        if self._shapes:
            pt = jets.content.content("pt").data
            wanted = map(self._on_device, (pt, *chosen.jets, chosen.n_jets))
            shapes = beside(kept, self._shapes.of(*wanted))
            columns.update(zip(JET1_SUBSTRUCTURE + JET2_SUBSTRUCTURE, shapes, strict=True))
            finite &= xp.isfinite(shapes).all(axis=0)
        if not finite.all():
            rows, columns = rows[to_host(finite)], {name: columns[name][finite] for name in columns}
        return Selected(to_host(steps), rows, columns, self._weights_of(events, rows, vary_weights))

    def _call(self, function: Any, events: Any, *arguments: Any) -> dict[str, Buffer]:
        device = "cuda" if self._device == "cuda" else None
        return _columns(function(ak.Array(events), *arguments, device=device).layout)

    def _weights_of(self, events: ak.Array, rows: np.ndarray, vary: bool) -> dict[str, np.ndarray]:
        weights = self._weights.take(rows).astype(np.float64)
        if self.layout.is_data or not self._corrections.reweights:
            return {"nominal": weights}
        events = ak.to_backend(events, "cpu")[rows]
        objects = {name: events[name] for name in self._corrections.weighted_collections}
        for name, indices in {"Muon": good_muons, "Jet": good_jets}.items():
            if name in objects:
                objects[name] = objects[name][indices(events, self._settings)]
        return self._corrections.weights(events, vary=vary, start=weights, **objects)

    def _on_device(self, buffer: Buffer) -> Buffer:
        return to_gpu(buffer) if self._device == "cuda" else buffer


def _columns(records: Any) -> dict[str, Buffer]:
    """The buffer of each field, at any depth. Where one is None, its value means nothing."""
    columns: dict[str, Buffer] = {}
    for name, field in zip(records.fields, records.contents, strict=True):
        columns |= _columns(field.content) if field.is_option else {name: field.data}
    return columns


def _at(objects: Any, positions: Buffer) -> Any:
    return IndexedArray(ak.index.Index64(positions), objects)


def _constituents(branches: Branches, layout: Layout, pt: Buffer, chosen: Buffer) -> tuple:
    """Found on the device that holds the jets' stored `pt`, and moved to that of `chosen`."""
    found = layout.constituents(branches, beside(pt, chosen))
    return map_leaves(lambda each: None if each is None else beside(chosen, each), found)
