"""The account of a run: every input event is counted once, or listed as lost."""

import platform
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import hcol
from hcol.engine.source_code import version_of
from hcol.files import without_secrets

#: Luminosity sections as CMS writes them: `{"315267": [[first, last], ...]}`.
Sections = dict[str, list[list[int]]]


@dataclass(frozen=True)
class FileAccount:
    """A file that was processed."""

    path: str
    file_id: str
    tree: str | None
    events_read: int
    #: The `Runs` tree's sum of generator weights and its count; None without them.
    runs_sum_weights: float | None
    runs_event_count: int | None
    chunks: int
    chunks_reused: int
    #: If it is part of a skim, the count and the sum of weights of the events that it was cut from.
    #: The sum is None where only some of the file was read.
    events_before_cuts: int | None = None
    sum_weights_before_cuts: float | None = None


@dataclass(frozen=True)
class FailedFile:
    """A file that was skipped: none of its events or weights count anywhere."""

    dataset: str
    path: str
    reason: str
    #: None where the file is too damaged to say.
    events_lost: int | None
    #: None for simulation, and where the file is too damaged to say.
    luminosity_sections_lost: Sections | None


@dataclass(frozen=True)
class DatasetAccount:
    """The files of one dataset that were read, and those that were lost."""

    files: tuple[FileAccount, ...]
    failed_files: tuple[FailedFile, ...] = ()
    #: For data that lost a file, the sections of the files that were read.
    luminosity_sections_read: Sections | None = None
    #: Whether `max_chunks`, or a fileset's `steps`, left events out.
    is_partial: bool = False

    @property
    def events_read(self) -> int:
        return sum(file.events_read for file in self.files)

    @property
    def runs_sum_weights(self) -> float | None:
        """The sum over the `Runs` trees; None unless each file has one and was read whole."""
        if self.is_partial:
            return None
        sums = [f.runs_sum_weights for f in self.files if f.events_read or f.runs_event_count]
        return None if not sums or None in sums else float(sum(filter(None, sums)))

    @property
    def runs_event_count(self) -> int | None:
        """The events generated, by the `Runs` trees; a file without one counts its own events."""
        if all(file.runs_event_count is None for file in self.files):
            return None
        return sum(
            file.events_read if file.runs_event_count is None else file.runs_event_count
            for file in self.files
        )

    def totals(self) -> dict[str, Any]:
        names = ("events_read", "runs_sum_weights", "runs_event_count", "is_partial")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Account:
    """What a run read, what it lost, and what ran."""

    datasets: dict[str, DatasetAccount]
    #: The processor's `name`, `settings` and `fingerprint` (of its state and code).
    processor: dict[str, Any]
    versions: dict[str, str]
    #: Why stored chunks were passed over, and how to use them.
    notes: tuple[str, ...] = ()

    @property
    def files(self) -> list[FileAccount]:
        return [file for dataset in self.datasets.values() for file in dataset.files]

    @property
    def failed_files(self) -> list[FailedFile]:
        return [file for dataset in self.datasets.values() for file in dataset.failed_files]

    @property
    def events_read(self) -> int:
        return sum(file.events_read for file in self.files)

    @property
    def is_partial(self) -> bool:
        """Whether `max_chunks`, or a fileset's `steps`, left events of any dataset out."""
        return any(dataset.is_partial for dataset in self.datasets.values())

    @property
    def chunks(self) -> int:
        return sum(file.chunks for file in self.files)

    @property
    def chunks_reused(self) -> int:
        return sum(file.chunks_reused for file in self.files)

    def to_json(self) -> dict[str, Any]:
        """The account as plain dicts and lists, ready for `json.dumps`."""
        datasets = {
            name: {
                **dataset.totals(),
                "files": [asdict(file) for file in dataset.files],
                "failed_files": [asdict(file) for file in dataset.failed_files],
                "luminosity_sections_read": dataset.luminosity_sections_read,
            }
            for name, dataset in self.datasets.items()
        }
        record = {
            "events_read": self.events_read,
            "failed_files": [asdict(file) for file in self.failed_files],
            "chunks": self.chunks,
            "chunks_reused": self.chunks_reused,
            "is_partial": self.is_partial,
            "notes": list(self.notes),
            "datasets": datasets,
            "processor": self.processor,
            "versions": self.versions,
        }
        return without_secrets(record)


def as_sections(pairs: np.ndarray) -> Sections:
    """Rows of (run, section) as ranges.

    >>> as_sections(np.array([[7, 1], [7, 2], [7, 5]]))
    {'7': [[1, 2], [5, 5]]}
    """
    sections: Sections = {}
    for run, section in np.unique(pairs, axis=0).tolist():
        ranges = sections.setdefault(str(run), [])
        if ranges and ranges[-1][1] == section - 1:
            ranges[-1][1] = section
        else:
            ranges.append([section, section])
    return sections


def versions() -> dict[str, str]:
    """The versions of Python, hcol and the libraries that decide a result."""
    libraries = ("awkward", "coffea", "distributed", "hist", "numba", "numpy", "pyarrow", "uproot")
    found = {name: version_of(name) or "" for name in libraries}
    return {"python": platform.python_version(), "hcol": hcol.__version__, **found}
