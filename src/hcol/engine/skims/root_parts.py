"""A part of a skim as a ROOT file, with a TTree in NanoAOD's layout."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import awkward as ak
import numpy as np
import uproot

from hcol.columns.io.root import SKIM_TREE
from hcol.engine.skims.event_branches import counted
from hcol.errors import InputError

_NOTE = "hcolPart"


def write_root(path: Path, branches: Mapping[str, Any], note: Mapping[str, Any]) -> None:
    """The sums in `note` become trees, so that they still add up after `hadd`."""
    branches = {name: ak.without_parameters(ak.Array(each)) for name, each in branches.items()}
    counters, members = counted(branches), dict[str, dict[str, ak.Array]]()
    for name, values in branches.items():
        if values.ndim > 2 or not _is_numbers(values):
            raise InputError(
                f"{name} is {values.type.content}, and a ROOT skim holds only numbers and lists "
                "of them: leave it out, or skim to Parquet"
            )
        if values.ndim == 2:
            collection, _, member = name.partition("_")
            members.setdefault(collection, {})[member] = ak.from_regular(values)
    events = {n: v for n, v in branches.items() if v.ndim == 1 and n not in counters}
    # uproot writes a counter for each list of records.
    lists = {f"{name}\0": ak.zip(fields) for name, fields in members.items()}
    with uproot.recreate(path, compression=uproot.ZSTD(3)) as file:
        tree = file.mktree(
            "Events",
            {name: values.type.content for name, values in (events | lists).items()},
            counter_name=lambda name: f"n{name[:-1]}",
            field_name=lambda name, member: f"{name[:-1]}_{member}" if member else name[:-1],
            initial_basket_capacity=2,
        )
        if len(next(iter(branches.values()))):
            tree.extend(events | lists)
        sums = [("Runs", "genEventSumw", "genEventCount"), (SKIM_TREE, "sumWeights", "events")]
        for (name, total, count), key in zip(sums, ("runs", "before_cuts"), strict=True):
            if row := note[key]:
                values = {total: np.array(row[:1], "f8"), count: np.array(row[1:], "i8")}
                file.mktree(name, {key: values[key].dtype for key in values}).extend(values)
        file[_NOTE] = json.dumps(note)


def _is_numbers(values: ak.Array) -> bool:
    kind = values.type.content
    return isinstance(getattr(kind, "content", kind), ak.types.NumpyType | ak.types.UnknownType)


def read_note(stream: IO[bytes]) -> dict[str, Any]:
    with uproot.open(stream, array_cache=None, use_threads=False) as file:
        return json.loads(file[_NOTE])
