"""Reading a finished skim."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hcol.errors import InputError
from hcol.files import read_json

SUMMARY_NAME = "summary.json"
FORMAT = {"format": "hcol skim", "format_version": 1}


@dataclass(frozen=True)
class Skim:
    folder: Path
    #: The content of `summary.json`.
    summary: dict[str, Any]

    @property
    def tables(self) -> list[str]:
        return list(self.summary["tables"])

    def losses(self) -> list[str]:
        """A line for each file that was skipped, with the events and luminosity that it held."""
        return [
            f"{lost['path']}: {lost['reason']}; {extent_of_loss(lost, account)}"
            for account in self.summary["account"]["datasets"].values()
            for lost in account["failed_files"]
        ]

    @property
    def files(self) -> list[Path]:
        """The summary, and every Parquet file in the folder."""
        return [self.folder / SUMMARY_NAME, *self.folder.glob("**/*.parquet")]

    def fileset(self, table: str = "events") -> dict[str, list[str]]:
        """The parts of a table, in the order of the input, for each dataset that has it."""
        if table not in self.tables:
            known = ", ".join(self.tables) or "none"
            raise InputError(f"the skim in {self.folder} has no table {table!r}; it has {known}")
        fileset = {
            dataset: [str(self.folder / part) for part in parts]
            for dataset, parts in self.summary["tables"][table].items()
        }
        for path in (path for paths in fileset.values() for path in paths):
            if not Path(path).is_file():
                raise InputError(f"the skim in {self.folder} has lost {path}: run the skim again")
        return fileset


def open_skim(out: str | os.PathLike[str]) -> Skim:
    """The skim in `out`. One that was interrupted, or is being written, is refused."""
    folder = Path(out).absolute()
    summary = _read_summary(folder / SUMMARY_NAME)
    if summary is None:
        raise InputError(
            f"{folder} holds no complete skim: run the skim, or run it again to resume"
        )
    if summary["format_version"] != FORMAT["format_version"]:
        raise InputError(
            f"the skim in {folder} has format version {summary['format_version']}, "
            "which this hcol cannot read: run the skim again"
        )
    return Skim(folder, summary)


def extent_of_loss(lost: dict[str, Any], dataset_account: dict[str, Any]) -> str:
    """In words, what one of a dataset's `failed_files` held."""
    count = "an unknown number of" if lost["events_lost"] is None else f"{lost['events_lost']:,}"
    if sections := lost["luminosity_sections_lost"]:
        return f"{count} events are lost, in the luminosity sections {json.dumps(sections)}"
    if dataset_account["luminosity_sections_read"]:
        return f"{count} events are lost; {SUMMARY_NAME} lists the luminosity sections that remain"
    return f"{count} events are lost"


def is_summary(path: Path) -> bool:
    return _read_summary(path) is not None


def _read_summary(path: Path) -> dict[str, Any] | None:
    try:
        summary = read_json(path)
    except (OSError, ValueError):
        return None
    return (
        summary if isinstance(summary, dict) and summary.get("format") == FORMAT["format"] else None
    )
