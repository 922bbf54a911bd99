"""The H → μμ selection as a coffea processor."""

from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any

import awkward as ak
import hist
import numpy as np

from hcol.columns import Branches, Origin, branches_of, to_gpu, to_host
from hcol.columns.corrections import Corrections, CorrectionSettings
from hcol.columns.layouts import BranchSettings, Layout, layout_of
from hcol.engine.processor import ColumnProcessor, Processed
from hcol.errors import InputError
from hcol.kernels import require_device
from hcol_hmumu.chunk import ChunkSelection, Selected
from hcol_hmumu.selection_settings import ProcessorSettings, SelectionSettings

_IN_MASKED_RUNS = "events_in_certified_runs"


class HmumuProcessor(ColumnProcessor):
    """Selects H → μμ candidates from NanoAOD, PFNano or Delphes events, data or simulation.

    The output for each dataset holds `sum_weights` before cuts, the `cutflow`, and the `mass`
    histogram in GeV, by `variation`. docs/selection.md defines the cuts and features. Each block of
    settings is given as its class or as a dict.

    Args:
        selection: The cuts and working points.
        branches: The branches to read, where they are not the usual ones.
        corrections: The luminosity mask, triggers, scale factors and systematic variations.
        features: "S" for kinematics, "J" to add jet substructure, or "auto" for J wherever the
            file has the jets' constituents.
        device: "cpu" or "cuda".

    >>> processor = HmumuProcessor(selection={"mass_window": (50, 200)})
    >>> processor.settings.selection.mass_bins
    3000
    """

    def __init__(
        self,
        selection: SelectionSettings | Mapping[str, Any] | None = None,
        branches: BranchSettings | Mapping[str, Any] | None = None,
        corrections: CorrectionSettings | Mapping[str, Any] | None = None,
        features: str = "auto",
        device: str = "cpu",
    ) -> None:
        if features not in ("auto", "S", "J"):
            raise InputError(f"unknown features {features!r}: use 'auto', 'S' or 'J'")
        if device != "cuda":  # Only the process that selects needs to have the GPU.
            require_device(device)
        blocks = {"selection": selection, "branches": branches, "corrections": corrections}
        self.settings = ProcessorSettings.checked(
            {name: block for name, block in blocks.items() if block is not None}, "HmumuProcessor"
        )
        self.features, self.device = features, device
        self._corrections = Corrections(self.settings.corrections)

    def fingerprint(self) -> dict[str, Any]:
        """All that decides the result, apart from the code."""
        return {
            "settings": self.settings.model_dump(mode="json"),
            "files": self._corrections.digests,
            "features": self.features,
            "device": self.device,
        }

    def columns(self, available: Collection[str], origin: Origin) -> list[str]:
        return self._columns(self._layout(available, origin))

    def check(self, first_events: Branches) -> None:
        layout = self._layout(first_events.names, first_events.origin)
        layout.events(first_events)
        self._corrections.filters(first_events, layout)

    def conventions(self, first_events: Branches) -> dict[str, str]:
        layout = self._layout(first_events.names, first_events.origin)
        return self._corrections.conventions(first_events, layout)

    def is_data(self, available: Collection[str], origin: Origin) -> bool:
        return self._layout(available, origin).is_data

    def process_branches(self, branches: Branches, *, keep_rows: bool = False) -> Processed:
        chunk = self._chunk(branches)
        nominal = chunk.nominal()
        sums: dict[str, list[np.ndarray]] = {}
        cutflow, tables = chunk.cutflow(nominal), {}
        # One at a time, so that a histogram alone never holds the rows of every shift.
        for shift, selected in chain([("", nominal)], chunk.shifts()):
            sums |= {shift or name: binned for name, binned in self._binned(selected).items()}
            if keep_rows:
                table = {name: to_host(column) for name, column in chunk.table(selected).items()}
                tables[f"shifts/{shift}" if shift else "events"] = table
        summary: dict[str, Any] = {
            "sum_weights": cutflow["all"]["weight"],
            "cutflow": cutflow,
            "mass": self._histogram(sums),
        }
        if (mask := self._corrections.lumi_mask) and chunk.layout.is_data:
            summary[_IN_MASKED_RUNS] = int(mask.knows(to_host(branches.flat("run"))).sum())
        return Processed(summary, tables)

    def select(self, events: ak.Array) -> ak.Array:
        """The rows that a skim would keep, with their `index` in `events` and on its back end."""
        chunk = self._chunk(branches_of(events))
        selected = chunk.nominal()
        index = selected.rows
        if events.layout.is_option:
            index = np.flatnonzero(to_host(events.layout.mask_as_bool(valid_when=True)))[index]
        table = {"index": index, **chunk.table(selected)}
        move = to_gpu if ak.backend(events) == "cuda" else to_host
        return ak.Array({name: move(column) for name, column in table.items()})

    def postprocess(self, accumulator: Any) -> Any:
        """Refuse data that the luminosity mask was not made for, which only all of it can show."""
        if mask := self._corrections.lumi_mask:
            for dataset, summary in accumulator.items():
                if summary.get(_IN_MASKED_RUNS) == 0 and summary["cutflow"]["all"]["events"]:
                    raise mask.mismatch(f"dataset {dataset!r}")
        return accumulator

    def _layout(self, available: Collection[str], origin: Origin) -> Layout:
        layout = layout_of(available, origin, self.settings.branches, self.settings.selection)
        if self.features == "J" and not layout.has_constituents:
            absent = [name for name in layout.constituent_columns() if name not in available]
            raise layout.error(
                f"the J features need jet constituents, but there is no {', '.join(absent)}: use "
                "the S features, or PFNano or Delphes files"
            )
        return layout

    def _wants_substructure(self, layout: Layout) -> bool:
        return self.features != "S" and layout.has_constituents

    def _columns(self, layout: Layout) -> list[str]:
        constituents = layout.constituent_columns() if self._wants_substructure(layout) else []
        names = [*layout.columns(), *constituents, *self._corrections.columns(layout)]
        return list(dict.fromkeys(names))

    def _chunk(self, branches: Branches) -> ChunkSelection:
        require_device(self.device)
        layout = self._layout(branches.names, branches.origin)
        if missing := [name for name in self._columns(layout) if name not in branches.names]:
            raise layout.error(
                f"there is no branch {', '.join(missing)}: check the settings under branches "
                "and corrections"
            )
        return ChunkSelection(
            branches,
            layout,
            self.settings.selection,
            self._corrections,
            with_substructure=self._wants_substructure(layout),
            device=self.device,
        )

    def _binned(self, selected: Selected) -> dict[str, list[np.ndarray]]:
        """For each of its weights, their sum and that of their squares in each bin of the mass."""
        count, (low, high) = self.settings.selection.mass_bins, self.settings.selection.mass_window
        # Binned once for all its weights; rounding must not push a mass past the last edge.
        scaled = (to_host(selected.columns["mass"]) - low) / (high - low) * count
        bins = np.minimum(scaled.astype(np.int64), count - 1)
        return {
            name: [np.bincount(bins, terms, count) for terms in (weights, weights**2)]
            for name, weights in selected.weights.items()
        }

    def _histogram(self, sums: Mapping[str, list[np.ndarray]]) -> hist.Hist:
        count, window = self.settings.selection.mass_bins, self.settings.selection.mass_window
        histogram = hist.Hist(
            hist.axis.StrCategory(list(sums), name="variation", growth=True),
            hist.axis.Regular(count, *window, name="mass", label="Dimuon mass [GeV]"),
            storage=hist.storage.Weight(),
        )
        view = histogram.view()
        view["value"], view["variance"] = np.swapaxes(list(sums.values()), 0, 1)
        return histogram
