"""The H → μμ selection as a coffea processor."""

from collections.abc import Collection, Mapping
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
        by_dataset: Processors that take this one's place for the datasets of these names, as for
            the years of a run.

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
        by_dataset: Mapping[str, "HmumuProcessor"] | None = None,
    ) -> None:
        if features not in ("auto", "S", "J"):
            raise InputError(f"unknown features {features!r}: use 'auto', 'S' or 'J'")
        if device != "cuda":  # Only the process that selects needs to have the GPU.
            require_device(device)
        blocks = {"selection": selection, "branches": branches, "corrections": corrections}
        self.settings = ProcessorSettings.checked(
            {name: block for name, block in blocks.items() if block is not None}, "HmumuProcessor"
        )
        self.features, self.device, self.by_dataset = features, device, dict(by_dataset or {})
        self._corrections = Corrections(self.settings.corrections)

    def fingerprint(self) -> dict[str, Any]:
        """All that decides the result, apart from the code."""
        return {
            "settings": self.settings.model_dump(mode="json"),
            "files": self._corrections.digests,
            "features": self.features,
            "device": self.device,
            "by_dataset": {name: each.fingerprint() for name, each in self.by_dataset.items()},
        }

    def columns(self, available: Collection[str], origin: Origin) -> list[str]:
        own = self._for(origin.dataset)
        return own._columns(own._layout(available, origin))

    def check(self, first_events: Branches) -> None:
        own = self._for(first_events.origin.dataset)
        layout = own._layout(first_events.names, first_events.origin)
        own._corrections.filters(own._corrections.events(first_events, layout))

    def conventions(self, first_events: Branches) -> dict[str, str]:
        own = self._for(first_events.origin.dataset)
        layout = own._layout(first_events.names, first_events.origin)
        return own._corrections.conventions(first_events, layout)

    def is_data(self, available: Collection[str], origin: Origin) -> bool:
        return self._for(origin.dataset)._layout(available, origin).is_data

    def process_branches(self, branches: Branches, *, keep_rows: bool = False) -> Processed:
        return self._for(branches.origin.dataset)._process(branches, keep_rows)

    def _process(self, branches: Branches, keep_rows: bool) -> Processed:
        chunk = self._chunk(branches, keep_rows=keep_rows)
        sums: dict[str, list[np.ndarray]] = {}
        tables = {}
        # One at a time, so that a histogram alone never holds the rows of every shift.
        for variation, selected in chunk.variations():
            shift = variation != "nominal" and variation
            if not shift:
                cutflow = chunk.cutflow(selected)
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
        if self.settings.branches.jet_id and not chunk.layout.has_jet_id:
            summary["notes"] = {"No jet ID is applied to files that have none.": len(branches)}
        return Processed(summary, tables)

    def select(self, events: ak.Array) -> ak.Array:
        """The rows that a skim would keep, with their `index` in `events` and on its back end."""
        branches = branches_of(events)
        chunk = self._for(branches.origin.dataset)._chunk(branches, keep_rows=True)
        _, selected = next(chunk.variations())
        index = selected.rows
        if events.layout.is_option:
            index = np.flatnonzero(to_host(events.layout.mask_as_bool(valid_when=True)))[index]
        table = {"index": index, **chunk.table(selected)}
        move = to_gpu if ak.backend(events) == "cuda" else to_host
        return ak.Array({name: move(column) for name, column in table.items()})

    def postprocess(self, accumulator: Any) -> Any:
        """Refuse data that the luminosity mask was not made for, which only all of it can show."""
        for dataset, summary in accumulator.items():
            mask = self._for(dataset)._corrections.lumi_mask
            if mask and summary.get(_IN_MASKED_RUNS) == 0 and summary["cutflow"]["all"]["events"]:
                raise mask.mismatch(f"dataset {dataset!r}")
        return accumulator

    def _for(self, dataset: str) -> "HmumuProcessor":
        return self.by_dataset.get(dataset, self)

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

    def _chunk(self, branches: Branches, *, keep_rows: bool) -> ChunkSelection:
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
            keep_rows=keep_rows,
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
