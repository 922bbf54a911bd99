"""What one file holds, and whether a processor can use it."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from hcol.columns.branches import Jagged, Origin
from hcol.columns.io.locations import BranchError, with_retries
from hcol.columns.io.sources import Source, open_source
from hcol.engine.inputs.filesets import DEFAULT_DATASET, load_fileset
from hcol.engine.inputs.survey import CHUNK_EVENTS
from hcol.errors import InputError

_WEIGHT_BRANCHES = (
    "genWeight",  # NanoAOD
    "Event.Weight",  # Delphes
    "EventHeader.weight",  # EDM4hep
    "EventInfoAuxDyn.mcEventWeights",  # ATLAS's xAOD, PHYSLITE included
    "mcWeight",  # ATLAS's open data
    "weight",  # A skim
)


@dataclass(frozen=True)
class FileFacts:
    path: str
    #: "TTree", "RNTuple" or "Parquet".
    format: str
    tree: str | None
    file_id: str
    events: int
    branches: tuple[str, ...]
    #: The branch of event weights and its sum; None where there is none of a name that hcol knows.
    weight_branch: str | None
    sum_weights: float | None
    #: The `Runs` tree's sum of generator weights and its count; None without them.
    runs_sum_weights: float | None
    runs_event_count: int | None


def inspect_file(path: str | os.PathLike[str], *, tree: str | None = None) -> FileFacts:
    """The facts about a file, or an `InputError` that says why it cannot be read."""
    with _open(path, tree) as source:
        sums = ((name, _sum_of(source, name)) for name in _WEIGHT_BRANCHES if name in source.names)
        weights = next(((name, total) for name, total in sums if total is not None), (None, None))
        return FileFacts(
            source.path,
            source.format,
            source.tree,
            source.file_id,
            source.num_entries,
            tuple(source.names),
            *weights,
            *(source.runs_totals() or (None, None)),
        )


def problems_with(
    processor: Any, path: str | os.PathLike[str], tree: str | None = None
) -> list[str]:
    """Why `hcol.run` would refuse this file for this processor; empty if it would not."""
    from hcol.engine.inputs.survey import examine

    with _open(path, tree) as source:
        return examine(processor, source, Origin(DEFAULT_DATASET, source.path, source.file_id))[1]


def _open(path: str | os.PathLike[str], tree: str | None) -> Source:
    files = [file for dataset in load_fileset(path, tree=tree).values() for file in dataset.files]
    if len(files) > 1:
        raise InputError(f"{path} stands for {len(files)} files: name one of them")
    return with_retries(files[0].path, lambda: open_source(*files[0]))


def _sum_of(source: Source, name: str) -> float | None:
    """None if the branch holds something other than weights."""
    total = 0.0
    for start in range(0, source.num_entries, CHUNK_EVENTS):
        try:
            column = source.read(name, start, min(start + CHUNK_EVENTS, source.num_entries))
        except BranchError:
            return None
        if isinstance(column, Jagged):
            # The nominal weight comes first, and its variations follow.
            column = column.values[column.offsets[:-1][np.diff(column.offsets) > 0]]
        if not isinstance(column, np.ndarray):
            return None
        total += float(column.sum(dtype=float))
    return total
