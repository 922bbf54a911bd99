"""Writing the rows that a processor keeps to a folder of Parquet files."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hcol.columns.io.sources import FileBranches
from hcol.engine.account import Account
from hcol.engine.checkpoints import writing_to
from hcol.engine.inputs.filesets import Fileset, load_fileset
from hcol.engine.job import Job
from hcol.engine.locks import lock_folder
from hcol.engine.merging import add_into
from hcol.engine.processor import ColumnProcessor
from hcol.engine.runner import Identity, RunResult, execute, postprocessed
from hcol.engine.skims import parts as skim_parts
from hcol.engine.skims.duplicates import (
    EVENTS,
    Thinned,
    is_surely_data,
    lacking_numbers,
    refusal_to_join,
    without_duplicates,
)
from hcol.engine.skims.parts import Part
from hcol.engine.skims.publishing import Publisher, claimed_parts, require_parts
from hcol.engine.skims.reading import FORMAT
from hcol.engine.tasks import Progress
from hcol.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

#: The row that ends a cutflow from which duplicates were dropped.
_DISTINCT = "distinct_events"


def skim(
    processor: ColumnProcessor,
    fileset: Any,
    out: str | os.PathLike[str],
    *,
    client: "Client | None" = None,
    chunk_size: int | None = None,
    resume: bool | str = False,
    cache: Any = None,
    tree: str | None = None,
    skip_bad_files: bool = False,
    progress: Progress | None = None,
    distinct: bool = False,
    joined: Sequence[Sequence[str]] = (),
) -> RunResult:
    """Run a processor as `hcol.run` does, and write its tables to `out/TABLE/DATASET/*.parquet`.

    `out/summary.json` is written last and marks the skim as complete; `open_skim` reads it. The
    folder is its own checkpoint, and a changed call replaces only what hcol wrote there.

    Args:
        processor: A `ColumnProcessor`, whose tables are what is written.
        fileset, client, chunk_size, resume, cache, tree, skip_bad_files, progress: As for `hcol.run`.
        out: The folder of the skim.
        distinct: Keep in each dataset of data only the first row of `events` for each `run`,
            `luminosityBlock` and `event`. The processor's own output still counts every copy.
        joined: As `distinct`, and each of these lists of datasets is judged as one, in its order.
            Their data are refused if they lack those numbers.

    Returns:
        The sum of the processor's summaries for each dataset, and the account of the input.

    >>> import tempfile, pyarrow as pa, pyarrow.parquet as pq
    >>> from hcol.engine.processor import Processed
    >>> class Hard(ColumnProcessor):
    ...     def columns(self, available, origin):
    ...         return ["pt"]
    ...     def process_branches(self, branches, *, keep_rows=False):
    ...         pt = branches.flat("pt")
    ...         return Processed(len(pt), {"events": {"pt": pt[pt > 20]}})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pq.write_table(pa.table({"pt": [10.0, 30.0]}), f"{folder}/a.parquet")
    ...     print(skim(Hard(), f"{folder}/a.parquet", f"{folder}/out").output)
    ...     print(pq.read_table(f"{folder}/out/events")["pt"].to_pylist())
    {'input': 2}
    [30.0]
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
        checkpoints=identity.checkpoints(work, resume, "skim"),
        cache=cache,
    )
    job.out, job.joined = folder, _joined_names(joined, datasets)
    with lock_folder(folder):
        publisher = Publisher(folder)
        datasets = _without_own_parts(datasets, folder)
        result = execute(job, datasets, identity, client, progress, publisher.withdraw_summary)
        total = result.output or {"summaries": {}, "parts": [], "chunks": [], "data": set()}
        output = postprocessed(processor, total["summaries"])
        written = [Part(*part) for part in total["parts"]]
        require_parts(folder, written)
        with writing_to(folder):
            thinned = without_duplicates(folder, written, joined) if distinct or joined else {}
            parts = [thinned[part].part if part in thinned else part for part in written]
            summary = _summary(output, parts, thinned, total["data"], result.account)
            publisher.publish(parts, list(thinned), total["chunks"])
            publisher.complete(summary)
    return replace(result, output=output)


class _SkimJob(Job):
    out: Path
    #: The datasets whose events must be recognised in other files.
    joined: set[str]

    def process(self, processor: Any, branches: FileBranches, name: str) -> dict[str, Any]:
        processed = processor.process_branches(branches, keep_rows=True)
        dataset = branches.origin.dataset
        is_data = is_surely_data(processor, branches)
        lack = lacking_numbers(branches, processed.tables) if is_data else None
        if lack and dataset in self.joined:
            raise refusal_to_join(branches.origin.path, lack)
        parts, checksums = [], {}
        for table, columns in processed.tables.items():
            path = skim_parts.part_path(table, dataset, name)
            with writing_to(self.out):
                rows, size, checksums[path] = skim_parts.stage_part(self.out, path, table, columns)
            parts.append([*Part(table, dataset, path, rows, size, is_data and not lack)])
        output = {
            "summaries": {dataset: processed.summary},
            "parts": parts,
            "chunks": [name],
            "data": {dataset} if is_data else set(),
        }
        return {"output": output, "checksums": checksums, "unnumbered": dataset if lack else None}

    def is_intact(self, record: dict[str, Any]) -> bool:
        # A chunk that lacks its numbers is done again once they are needed, and so refused.
        return record["unnumbered"] not in self.joined and all(
            skim_parts.has_checksum(skim_parts.stored_path(self.out, path), checksum)
            for path, checksum in record["checksums"].items()
        )


def _joined_names(joined: Sequence[Sequence[str]], fileset: Fileset) -> set[str]:
    names = [name for group in joined for name in group]
    is_flat = any(isinstance(group, str) for group in joined)
    if is_flat or len(set(names) & fileset.keys()) < len(names):
        raise InputError(
            f"`joined` must be lists of the datasets {', '.join(fileset)}, with none named twice, "
            f"and not {joined!r}"
        )
    return set(names)


def _without_own_parts(fileset: Fileset, folder: Path) -> Fileset:
    """A skim inside its input's folder must not be read back. One that is the input is refused."""
    folder = folder.resolve()
    places = {file: Path(file.path).resolve() for each in fileset.values() for file in each.files}
    if not any(place.is_relative_to(folder) for place in places.values()):
        return fileset
    parts, kept = set(claimed_parts(folder)), {}
    for name, dataset in fileset.items():
        files = tuple(file for file in dataset.files if places[file] not in parts)
        if dataset.files and not files:
            raise InputError(
                f"the input {dataset.files[0].path} is part of the skim in {folder}, which would "
                "be replaced: choose another folder"
            )
        kept[name] = replace(dataset, files=files)
    return kept


def _summary(
    output: Any,
    parts: Sequence[Part],
    thinned: Mapping[Part, Thinned],
    data: Collection[str],
    account: Account,
) -> dict[str, Any]:
    paths: dict[str, dict[str, list[str]]] = {}
    rows: dict[str, dict[str, list[int]]] = {}
    for part in parts:
        paths.setdefault(part.table, {}).setdefault(part.dataset, []).append(part.path)
        rows.setdefault(part.table, {}).setdefault(part.dataset, []).append(part.rows)
    dropped, weight_dropped = Counter[str](), defaultdict[str, float](float)
    for whole, thin in thinned.items():
        if whole.table == EVENTS:
            dropped[whole.dataset] += whole.rows - thin.part.rows
            weight_dropped[whole.dataset] += thin.weight_dropped
    datasets = {}
    for name, dataset in account.datasets.items():
        stated = output.get(name) if isinstance(output, Mapping) else None
        stated = stated if isinstance(stated, Mapping) else {}
        # Without weights of its own, each event weighs 1.
        sum_weights = float(stated.get("sum_weights", dataset.events_read))
        cutflow = {
            cut: {"events": int(counts["events"]), "weight": float(counts["weight"])}
            for cut, counts in stated.get("cutflow", {}).items()
        }
        if not np.isfinite([sum_weights, *(cut["weight"] for cut in cutflow.values())]).all():
            raise InputError(f"dataset {name!r} has event weights that are not finite")
        selected = sum(rows.get(EVENTS, {}).get(name, ()))
        if dropped[name] and cutflow:
            weight = _last_row(cutflow)["weight"] - weight_dropped[name]
            cutflow[_DISTINCT] = {"events": selected, "weight": weight}
        datasets[name] = {
            **dataset.totals(),
            "is_data": name in data,
            "events_selected": selected,
            "duplicates_dropped": dropped[name],
            "sum_weights": sum_weights,
            "cutflow": cutflow,
            "failed_files": [asdict(file) for file in dataset.failed_files],
        }
    added = (
        "events_read",
        "events_selected",
        "duplicates_dropped",
        "sum_weights",
        "failed_files",
        "cutflow",
    )
    overall = reduce(add_into, ({k: row[k] for k in added} for row in datasets.values()), None)
    if _DISTINCT in overall["cutflow"]:
        ends = (_last_row(row["cutflow"]) for row in datasets.values() if row["cutflow"])
        del overall["cutflow"][_DISTINCT]
        overall["cutflow"][_DISTINCT] = reduce(add_into, ends, None)
    record = account.to_json()
    return {
        **FORMAT,
        **overall,
        "datasets": datasets,
        "processor": record.pop("processor"),
        "versions": record.pop("versions"),
        "account": record,
        "tables": paths,
        "rows": rows,
    }


def _last_row(cutflow: dict[str, Any]) -> dict[str, Any]:
    return next(reversed(cutflow.values()))
