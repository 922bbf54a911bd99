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
    """What a chunk gives: a summary that adds, and the rows that a skim would keep."""

    summary: Any
    #: By the folder of the skim that they go to: `events`, or such as `shifts/jet_scale_up`.
    tables: Mapping[str, Table] = field(default_factory=dict)


class ColumnProcessor(ProcessorABC):
    """A coffea processor that `hcol.run` can check beforehand and feed without building events.

    Its output is `{dataset: summary}`, under `hcol.run` and coffea's `Runner` alike.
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
