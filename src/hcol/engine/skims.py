"""Writing the rows that a processor keeps to a folder of Parquet files."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hcol.columns.sources import FileBranches
from hcol.engine import checkpoints, skim_parts
from hcol.engine.account import Account
from hcol.engine.checkpoints import writing_to
from hcol.engine.filesets import Fileset, load_fileset
from hcol.engine.job import Job
from hcol.engine.locks import lock_folder
from hcol.engine.merging import add_into
from hcol.engine.processor import ColumnProcessor
from hcol.engine.runner import Identity, RunResult, execute, postprocessed
from hcol.engine.skim_folders import FORMAT, SUMMARY_NAME, Skim, is_summary, open_skim
from hcol.engine.source_code import code_fingerprint
from hcol.engine.tasks import Progress
from hcol.errors import InputError
from hcol.files import PARTIAL_SUFFIX, write_json

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["Skim", "open_skim", "skim"]


def skim(
    processor: ColumnProcessor,
    fileset: Any,
    out: str | os.PathLike[str],
    *,
    client: "Client | None" = None,
    chunk_size: int | None = None,
    resume: bool | str = False,
    tree: str | None = None,
    skip_bad_files: bool = False,
    progress: Progress | None = None,
) -> RunResult:
    """Run `processor` as `hcol.run` does, and write its tables to `out/TABLE/DATASET/*.parquet`.

    `out/summary.json` is written last and marks the skim as complete; `open_skim` reads it. The
    folder is its own checkpoint: finished chunks are reused as `hcol.run` reuses them, and a
    changed call replaces only what hcol wrote there.
    """
    if not isinstance(processor, ColumnProcessor):
        raise InputError(f"only a ColumnProcessor gives tables to skim, not {processor!r}")
    folder = Path(out).absolute()
    datasets = load_fileset(fileset, tree=tree)
    identity, work = Identity(processor), folder / skim_parts.WORK_FOLDER
    job = _SkimJob(
        processor,
        schema=None,
        chunk_size=chunk_size,
        skip_bad_files=skip_bad_files,
        checkpoints=identity.checkpoints(work, resume, "skim", code_fingerprint(__name__)),
    )
    job.out = folder
    summary_path = folder / SUMMARY_NAME
    with lock_folder(folder):
        _refuse_overwriting(summary_path)
        datasets = _without_own_parts(datasets, folder)
        result = execute(
            job, datasets, identity, client, progress, lambda: summary_path.unlink(True)
        )
        total = result.output or {"summaries": {}, "rows": {}, "parts": {}, "chunks": []}
        output = postprocessed(processor, total["summaries"])
        summary = _summary(output, total, result.account)
        parts = [
            part for table in total["parts"].values() for own in table.values() for part in own
        ]
        with writing_to(folder):
            skim_parts.publish(folder, parts)
            _tidy(folder / skim_parts.WORK_FOLDER, set(total["chunks"]))
            write_json(summary_path, summary)
    return replace(result, output=output)


class _SkimJob(Job):
    out: Path

    def process(self, branches: FileBranches, name: str) -> dict[str, Any]:
        processed = self.processed(branches, keep_rows=True)
        dataset = branches.origin.dataset
        rows, parts, checksums = {}, {}, {}
        for table, columns in processed.tables.items():
            part = skim_parts.part_path(table, dataset, name)
            with writing_to(self.out):
                count, checksums[part] = skim_parts.stage_part(self.out, part, table, columns)
            rows[table], parts[table] = {dataset: count}, {dataset: [part]}
        summaries = {dataset: processed.summary}
        output = {"summaries": summaries, "rows": rows, "parts": parts, "chunks": [name]}
        return {"output": output, "checksums": checksums}

    def is_intact(self, record: dict[str, Any]) -> bool:
        return all(skim_parts.has_part(self.out, *entry) for entry in record["checksums"].items())


def _refuse_overwriting(summary: Path) -> None:
    if summary.exists() and not is_summary(summary):
        raise InputError(
            f"{summary} is not hcol's, and would be overwritten: choose another folder"
        )


def _without_own_parts(fileset: Fileset, folder: Path) -> Fileset:
    """A skim inside its input's folder must not be read back. One that is the input is refused."""
    folder = folder.resolve()
    places = {file: Path(file.path).resolve() for own in fileset.values() for file in own.files}
    if not any(place.is_relative_to(folder) for place in places.values()):
        return fileset
    parts, kept = set(skim_parts.own_parts(folder)), {}
    for name, dataset in fileset.items():
        files = tuple(file for file in dataset.files if places[file] not in parts)
        if dataset.files and not files:
            raise InputError(
                f"the input {dataset.files[0].path} is part of the skim in {folder}, which would "
                "be replaced: choose another folder"
            )
        kept[name] = replace(dataset, files=files)
    return kept


def _tidy(work: Path, chunks: set[str]) -> None:
    """Remove what earlier settings, skipped files and killed runs left in the work folder."""
    for path in list(work.iterdir()):
        is_stale = path.suffix == checkpoints.SUFFIX and path.stem not in chunks
        if is_stale or path.name.endswith((skim_parts.STAGED_SUFFIX, PARTIAL_SUFFIX)):
            path.unlink(missing_ok=True)


def _summary(output: Any, total: dict[str, Any], account: Account) -> dict[str, Any]:
    datasets = {}
    for name, dataset in account.datasets.items():
        own = output.get(name) if isinstance(output, Mapping) else None
        own = own if isinstance(own, Mapping) else {}
        # Without weights of its own, each event weighs 1.
        sum_weights = float(own.get("sum_weights", dataset.events_read))
        cutflow = {
            cut: {"events": int(counts["events"]), "weight": float(counts["weight"])}
            for cut, counts in own.get("cutflow", {}).items()
        }
        if not np.isfinite([sum_weights, *(cut["weight"] for cut in cutflow.values())]).all():
            raise InputError(f"dataset {name!r} has event weights that are not finite")
        datasets[name] = {
            **dataset.totals(),
            "events_selected": total["rows"].get("events", {}).get(name, 0),
            "sum_weights": sum_weights,
            "cutflow": cutflow,
            "failed_files": [asdict(file) for file in dataset.failed_files],
        }
    added = ("events_read", "events_selected", "sum_weights", "failed_files", "cutflow")
    overall = reduce(add_into, ({k: own[k] for k in added} for own in datasets.values()), None)
    record = account.to_json()
    return {
        **FORMAT,
        **overall,
        "datasets": datasets,
        "processor": record.pop("processor"),
        "versions": record.pop("versions"),
        "account": record,
        "tables": total["parts"],
    }
