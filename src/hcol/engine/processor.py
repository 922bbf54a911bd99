"""Coffea processors that work on flat buffers and declare the branches they read."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from coffea.processor import ProcessorABC

from hcol.columns.branches import Branches, Origin

__all__ = ["ColumnProcessor", "Processed"]

#: Columns of equal length: NumPy arrays, or awkward arrays for lists.
Table = Mapping[str, np.ndarray | Any]


@dataclass(frozen=True)
class Processed:
    """What a `ColumnProcessor` makes of one chunk.

    Attributes:
        summary: Numbers, histograms and containers of them, which are added over the chunks.
        tables: The rows that a skim would keep, as columns of equal length, by the folder of the
            skim that they go to: `events`, or such as `shifts/jet_scale_up`.

    >>> Processed({"sum_weights": 2.0}, {"events": {"pt": np.array([30.0])}}).summary
    {'sum_weights': 2.0}
    """

    summary: Any
    tables: Mapping[str, Table] = field(default_factory=dict)


class ColumnProcessor(ProcessorABC):
    """A coffea processor that `hcol.run` can check beforehand and feed without building events.

    Its output is `{dataset: summary}`, under `hcol.run` and coffea's `Runner` alike.

    >>> import awkward as ak
    >>> class CountMuons(ColumnProcessor):
    ...     def columns(self, available, origin):
    ...         return ["Muon_pt"]
    ...     def process_branches(self, branches, *, keep_rows=False):
    ...         return Processed(len(branches.jagged("Muon_pt").values))
    >>> CountMuons().process(ak.Array([{"Muon": [{"pt": 30.0}, {"pt": 25.0}]}]))
    {'events': 2}
    """

    @abstractmethod
    def columns(self, available: Collection[str], origin: Origin) -> Collection[str]:
        """The branches to read from a file that has `available`; any it lacks are reported."""

    def check(self, first_events: Branches) -> None:
        """Raise `InputError` if a file's first events show that it would give a wrong result."""

    def conventions(self, first_events: Branches) -> Mapping[str, str]:
        """What a file means by something, such as an entry of a list, in words.

        Files that give different words for one key are refused before any work.
        """
        return {}

    def is_data(self, available: Collection[str], origin: Origin) -> bool | None:
        """Whether a file is data or simulation, which no dataset may mix; None if unknown."""
        return "genWeight" not in available if "luminosityBlock" in available else None

    @abstractmethod
    def process_branches(self, branches: Branches, *, keep_rows: bool = False) -> Processed:
        """Process one chunk. Its tables are used only if `keep_rows`."""

    def process(self, events: Any) -> dict[str, Any]:
        """Process coffea events, masked or not."""
        from hcol.columns.nanoevents import branches_of

        branches = branches_of(events)
        return {branches.origin.dataset: self.process_branches(branches).summary}

    def postprocess(self, accumulator: Any) -> Any:
        return accumulator
