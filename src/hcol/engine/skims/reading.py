"""Reading a finished skim."""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar

from hcol.borrowing import beside
from hcol.errors import InputError
from hcol.files import place_of, read_json

T = TypeVar("T")
_REQUESTS = 16
SUMMARY_NAME = "summary.json"
FORMAT = {"format": "hcol skim", "format_version": 1}


@dataclass(frozen=True)
class Skim:
    """A complete skim, as `open_skim` gives it.

    Attributes:
        folder: Where it lies.
        summary: The content of its `summary.json`.
    """

    folder: Path
    summary: dict[str, Any]

    @property
    def tables(self) -> list[str]:
        return list(self.summary["tables"])

    def accounts(self, blinded: Collection[str] = ()) -> dict[str, Any]:
        """What was read of each dataset. The counts of the `blinded` ones are null."""
        return {
            name: _without_counts(account) | {"blinded": True} if name in blinded else account
            for name, account in self.summary["account"]["datasets"].items()
        }

    def losses(self, blinded: Collection[str] = ()) -> list[str]:
        """A line for each file that was skipped, with the events and luminosity that it held."""
        return [
            f"{lost['path']}: {lost['reason']}; {extent_of_loss(lost, account)}"
            for account in self.accounts(blinded).values()
            for lost in account["failed_files"]
        ]

    @property
    def files(self) -> list[Path]:
        """The summary, and every part."""
        parts = (path for _, _, paths in listed_parts(self.summary) for path in paths)
        return [self.folder / name for name in (SUMMARY_NAME, *parts)]

    def fileset(self, table: str = "events") -> dict[str, list[str]]:
        """The parts of a table, in the order of the input, for each dataset that has it."""
        if table not in self.tables:
            known = ", ".join(self.tables) or "none"
            raise InputError(f"the skim in {self.folder} has no table {table!r}; it has {known}")
        return {
            dataset: [str(self.folder / part) for part in parts]
            for dataset, parts in self.summary["tables"][table].items()
        }


def open_skim(out: str | os.PathLike[str]) -> Skim:
    """Open a skim. It is refused unless every part is there, with the rows that it claims.

    Args:
        out: The folder or URL that `hcol.skim` wrote.

    Returns:
        The skim, whose `fileset()` is input for another `hcol.run`.

    >>> open_skim("/nowhere")
    Traceback (most recent call last):
    hcol.errors.InputError: /nowhere holds no complete skim: run the skim, or run it again to resume
    """
    folder = place_of(out)
    summary = read_summary(folder / SUMMARY_NAME)
    if summary is None:
        raise InputError(
            f"{folder} holds no complete skim: run the skim, or run it again to resume"
        )
    if summary["format_version"] != FORMAT["format_version"]:
        raise InputError(
            f"the skim in {folder} has format version {summary['format_version']}, "
            "which this hcol cannot read: run the skim again"
        )
    if fault := beside(folder, _first_fault, folder, summary):
        raise InputError(f"the skim in {folder} {fault}: run the skim again")
    return Skim(folder, summary)


def listed_parts(summary: dict[str, Any]) -> Iterator[tuple[str, str, list[str]]]:
    """Each table and dataset, with its parts."""
    for table, datasets in summary["tables"].items():
        for dataset, paths in datasets.items():
            yield table, dataset, paths


def rows_in(file: Path) -> int | None:
    """None if it is absent, or no whole file of events."""
    import pyarrow.parquet as pq

    from hcol.columns.io.sources import open_source

    try:
        with file.open("rb") as stream:
            if stream.read(4) != b"root":
                return pq.read_metadata(stream).num_rows
        with open_source(str(file)) as source:
            return source.num_entries
    except (OSError, ValueError):
        return None


def _first_fault(folder: Path, summary: dict[str, Any]) -> str | None:
    return next(_faults(folder, summary), None)


def at_once(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`function` of each item, where that is a request to a file system, and mostly a wait."""
    if len(items) <= _REQUESTS:
        return list(map(function, items))
    with ThreadPoolExecutor(_REQUESTS) as threads:
        shares = [items[start::_REQUESTS] for start in range(_REQUESTS)]
        done = list(threads.map(lambda share: list(map(function, share)), shares))
    return [done[index % _REQUESTS][index // _REQUESTS] for index in range(len(items))]


def _faults(folder: Path, summary: dict[str, Any]) -> Iterator[str]:
    selected = dict.fromkeys(summary["datasets"], 0)
    for table, dataset, paths in listed_parts(summary):
        # 0.1.0 recorded no rows but the totals of the table `events`.
        claimed = summary["rows"][table][dataset] if "rows" in summary else [None] * len(paths)
        counted = at_once(rows_in, [folder / path for path in paths])
        for path, found, rows in zip_longest(paths, counted, claimed[: len(paths)]):
            if found is None:
                yield f"has lost {folder / path}, which is missing or damaged"
            elif rows not in (None, found):
                yield f"has {found:,} rows in {path}, where its summary claims {rows:,}"
            elif table == "events":
                selected[dataset] += found
    for dataset, found in selected.items():
        if found != (total := summary["datasets"][dataset]["events_selected"]):
            yield f"has {found:,} events of {dataset!r}, where its summary claims {total:,}"


def _without_counts(account: dict[str, Any]) -> dict[str, Any]:
    """Every number in a dataset's account counts its events, but for the luminosity sections."""
    blinded = {
        key: None if type(value) in (int, float) else value for key, value in account.items()
    }
    for key in account.keys() & {"files", "failed_files"}:
        blinded[key] = [_without_counts(file) for file in account[key]]
    return blinded


def extent_of_loss(lost: dict[str, Any], dataset_account: dict[str, Any]) -> str:
    """In words, what one of a dataset's `failed_files` held."""
    count = "an unknown number of" if lost["events_lost"] is None else f"{lost['events_lost']:,}"
    count = "its" if dataset_account.get("blinded") else count
    if sections := lost["luminosity_sections_lost"]:
        return f"{count} events are lost, in the luminosity sections {json.dumps(sections)}"
    if dataset_account["luminosity_sections_read"]:
        return f"{count} events are lost; {SUMMARY_NAME} lists the luminosity sections that remain"
    return f"{count} events are lost"


def read_summary(path: Path) -> dict[str, Any] | None:
    try:
        summary = read_json(path)
    except (OSError, ValueError):
        return None
    return (
        summary if isinstance(summary, dict) and summary.get("format") == FORMAT["format"] else None
    )
