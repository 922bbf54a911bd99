"""Writing the events that a processor keeps to a folder of Parquet or ROOT files."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial, reduce
from itertools import chain
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hcol.borrowing import beside
from hcol.columns.io.cache_store import ColumnCache
from hcol.columns.io.locations import is_url
from hcol.columns.io.sources import FileBranches, RunsTotals
from hcol.columns.weights import event_weights
from hcol.engine.account import Account, DatasetAccount
from hcol.engine.checkpoints import Chunk, writing_to
from hcol.engine.coffea_events import usual_schema
from hcol.engine.inputs.filesets import Fileset, load_fileset
from hcol.engine.job import Job
from hcol.engine.locks import lock_folder
from hcol.engine.merging import Tally, add_into
from hcol.engine.processor import ColumnProcessor, Processed
from hcol.engine.runner import Identity, Reading, RunResult, execute, postprocessed
from hcol.engine.skims import joining, parts as skim_parts
from hcol.engine.skims.duplicates import (
    EVENTS,
    Thinned,
    is_surely_data,
    lacking_numbers,
    refusal_to_join,
    without_duplicates,
)
from hcol.engine.skims.event_branches import EventBranches, as_events, counted, entries_of
from hcol.engine.skims.parts import Part
from hcol.engine.skims.publishing import Publisher, claimed_parts, require_parts
from hcol.engine.skims.reading import FORMAT
from hcol.engine.tasks import Progress, map_tasks
from hcol.errors import InputError
from hcol.files import place_of, without_secrets

if TYPE_CHECKING:
    from distributed import Client

#: The row that ends a cutflow from which duplicates were dropped.
_DISTINCT = "distinct_events"
#: The events in a chunk when every branch is kept: NanoAOD then takes about 10 kB for each.
_WIDE_CHUNK = 25_000


def skim(
    processor: Any,
    fileset: Any,
    out: str | os.PathLike[str],
    *,
    format: Literal["parquet", "root"] = "parquet",
    branches: Sequence[str] | None = None,
    client: "Client | None" = None,
    chunk_size: int | None = None,
    resume: bool | str = False,
    cache: str | os.PathLike[str] | ColumnCache | None = None,
    schema: Any = None,
    tree: str | None = None,
    skip_bad_files: bool = False,
    max_chunks: int | None = None,
    shared_files: bool = False,
    progress: Progress | bool | None = None,
    distinct: bool = False,
    joined: Sequence[Sequence[str]] = (),
) -> RunResult:
    """Run a processor as `hcol.run` does, and write the events that it keeps to `out`.

    The parts go to `out/events/DATASET/`. They carry the input's sums of weights, so that a skim
    of them normalises as they do. `out/summary.json` is written last and marks the skim as
    complete; `open_skim` reads it. The folder is its own checkpoint, and a changed call replaces
    only what hcol wrote there.

    Args:
        processor: A function or coffea processor that returns events, such as `events[selected]`.
            Or a `ColumnProcessor`, whose tables are written.
        out: The folder of the skim, or its URL, such as `root://...` or `s3://...`.
        format: "parquet", or "root" for a TTree. Events are in NanoAOD's layout in both.
        branches: The input's branches to keep, by name, by collection or by a pattern such as
            `HLT_Iso*`; by default all. Fields that the function adds are always kept.
        fileset, client, chunk_size, resume, cache, schema, tree: As for `hcol.run`.
        skip_bad_files, max_chunks, shared_files, progress: As for `hcol.run`.
        distinct: Keep in each dataset of data only the first row of `events` for each `run`,
            `luminosityBlock` and `event`. The processor's own output still counts every copy.
        joined: As `distinct`, and each of these lists of datasets is judged as one, in its order.
            Their data are refused if they lack those numbers.

    Returns:
        The account of the input, and for each dataset the sum of the processor's summaries. For a
        function, that is `sum_weights` before cuts and a `cutflow`.

    >>> import tempfile, pyarrow as pa, pyarrow.parquet as pq
    >>> from coffea.nanoevents import BaseSchema
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pq.write_table(pa.table({"pt": [10.0, 30.0]}), file := f"{folder}/a.parquet")
    ...     result = skim(lambda e: e[e.pt > 20], file, f"{folder}/out", schema=BaseSchema)
    ...     pq.read_table(f"{folder}/out/events")["pt"].to_pylist()
    [30.0]
    """
    branches = [branches] if isinstance(branches, str) else branches
    if format not in ("parquet", "root"):
        raise InputError(f"a skim's format is 'parquet' or 'root', not {format!r}")
    if format == "root" and (distinct or joined):
        raise InputError("duplicate events can be dropped only from a skim to Parquet")
    if branches is not None and isinstance(processor, ColumnProcessor):
        raise InputError("a ColumnProcessor chooses its own columns: leave `branches` out")
    folder = place_of(out)
    datasets = load_fileset(fileset, tree=tree)
    identity, work = Identity(processor), folder / skim_parts.WORK_FOLDER
    is_function = not isinstance(processor, ColumnProcessor)
    # The first part of a file carries its sums, but only if the whole file is read.
    layout = format, branches, schema, max_chunks, [each.steps for each in datasets.values()]
    checkpoints = identity.checkpoints(work, resume, "skim", layout)
    job = _SkimJob(
        processor,
        schema=schema,
        chunk_size=_WIDE_CHUNK
        if chunk_size is None and is_function and not branches
        else chunk_size,
        skip_bad_files=skip_bad_files,
        checkpoints=checkpoints,
        cache=cache,
        out=folder,
        format=format,
        wanted=branches,
        joined=_joined_names(joined, datasets),
    )
    reading = Reading(max_chunks, shared_files, progress)
    with lock_folder(folder) as confirm_lock:
        publisher = Publisher(folder)
        datasets = _without_own_parts(datasets, folder)
        on_workers = partial(_on_workers, folder, client)

        def start() -> None:
            publisher.withdraw_summary()
            earlier = (path for path in publisher.published if f"-{joining.MARK}-" in path)
            on_workers(joining.take_apart, list(filter(checkpoints.may_reuse, earlier)))

        result = execute(job, datasets, identity, client, reading, start)
        total = result.output or {"summaries": {}, "parts": [], "chunks": [], "data": set()}
        output = total["summaries"] if is_function else postprocessed(processor, total["summaries"])
        written = [Part(*part) for part in total["parts"]]
        confirm_lock()
        require_parts(folder, written)
        with writing_to(folder):
            thinned = without_duplicates(folder, written, joined) if distinct or joined else {}
            parts = [thinned[part].part if part in thinned else part for part in written]
            batches = joining.in_batches(parts)
            made = on_workers(joining.join, [batch for batch in batches if len(batch) > 1])
            require_parts(folder, [*chain(*made)])
            pending = iter(made)
            parts = [*chain(*(next(pending) if len(batch) > 1 else batch for batch in batches))]
            summary = _summary(output, parts, thinned, total["data"], result.account)
            confirm_lock()
            publisher.publish(parts, list(thinned), total["chunks"])
            publisher.complete(summary)
    return replace(result, output=output)


def _on_workers(out: Path, client: "Client | None", function: Any, items: list[Any]) -> list[Any]:
    return map_tasks(partial(function, out), items, client=client, folder=out)


class _SkimJob(Job):
    """`joined` are the datasets whose events must be recognised in other files."""

    def __init__(
        self, *arguments: Any, out: Path, format: str, wanted: Any, joined: set[str], **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self.out, self.format, self.wanted, self.joined = out, format, wanted, joined
        self.schema = options["schema"]

    @property
    def folder(self) -> Path:
        return self.out

    def add_chunk(self, tally: Tally, chunk: Chunk) -> None:
        self._file = chunk.file
        super().add_chunk(tally, chunk)

    def _selected(self, processor: Any, branches: FileBranches) -> tuple[Processed, dict[str, Any]]:
        """The chunk's summary and tables, and what each part should note of them."""
        if isinstance(processor, ColumnProcessor):
            return processor.process_branches(branches, keep_rows=True), {}
        assert self._events is not None
        events, source = self._events(branches), branches.source
        schema = self.schema or usual_schema(source)
        maker = EventBranches(events, source.names, schema, self.wanted)
        kept = as_events(getattr(processor, "process", processor)(events))
        columns = maker.of(kept)
        if not columns:
            raise InputError("none of the events' branches is among `branches`")
        _, weights = event_weights(branches)
        before = {"events": len(branches), "weight": weights.sum(dtype=float)}
        cutflow = {"all": before}
        if (entries := entries_of(kept)) is not None:
            cutflow["selected"] = {"events": len(kept), "weight": weights[entries].sum(dtype=float)}
        note = {
            "is_nanoaod": hasattr(schema, "all_cross_references"),
            "titles": {name: source.title(name) for name in columns if name in source.names},
        }
        table = counted(columns) | columns if self.format == "parquet" else columns
        return Processed(
            {"sum_weights": before["weight"], "cutflow": cutflow}, {EVENTS: table}
        ), note

    def _sums(self, summary: Any, branches: FileBranches) -> dict[str, Any]:
        """What a file states goes into its first part alone, so that the parts add up to it."""
        stated = summary.get("sum_weights") if isinstance(summary, Mapping) else None
        counted_here = [len(branches) if stated is None else float(stated), len(branches)]

        def share(sums: RunsTotals | None) -> list[float] | None:
            is_carried = sums and (branches.start == 0 or isnan(sums.sum_weights))
            return sums and (list(sums) if is_carried else [0.0, 0])

        file = self._file
        return {"runs": share(file.runs), "before_cuts": share(file.before_cuts) or counted_here}

    def process(self, processor: Any, branches: FileBranches, name: str) -> dict[str, Any]:
        processed, note = self._selected(processor, branches)
        note |= self._sums(processed.summary, branches)
        dataset = branches.origin.dataset
        is_data = is_surely_data(processor, branches)
        lack = lacking_numbers(branches, processed.tables) if is_data else None
        if lack and dataset in self.joined:
            raise refusal_to_join(branches.origin.path, lack)
        parts, checksums = [], {}
        for table, columns in processed.tables.items():
            path = skim_parts.part_path(table, dataset, name, self.format)
            with writing_to(self.out):
                rows, size, checksums[path] = skim_parts.stage_part(
                    self.out, path, table, columns, note
                )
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
            beside(self.out, skim_parts.is_stored, self.out, path, checksum)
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
    folder = folder.resolve() if isinstance(folder, Path) else folder
    listed = (file for each in fileset.values() for file in each.files)
    places = {file: _place(file.path) for file in listed}
    top = _place(str(folder))
    if not any(place.startswith(f"{top}/") for place in places.values()):
        return fileset
    parts, kept = {_place(str(part)) for part in claimed_parts(folder)}, {}
    for name, dataset in fileset.items():
        files = tuple(file for file in dataset.files if places[file] not in parts)
        if dataset.files and not files:
            raise InputError(
                f"the input {dataset.files[0].path} is part of the skim in {folder}, which would "
                "be replaced: choose another folder"
            )
        kept[name] = replace(dataset, files=files)
    return kept


def _place(path: str) -> str:
    """The same through links, and for a URL with or without a port, a token or a doubled slash."""
    if not is_url(path):
        return os.path.realpath(path)
    host, _, inner = without_secrets(path).partition("://")[2].partition("/")
    return f"{host.lower().partition(':')[0]}:{posixpath.normpath('/' + inner.lstrip('/'))}".rstrip(
        "/"
    )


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
        notes = stated.get("notes")
        datasets[name] = {
            **dataset.totals(),
            "is_data": name in data,
            "events_selected": selected,
            "duplicates_dropped": dropped[name],
            **_before_cuts(name, dataset, sum_weights),
            "cutflow": cutflow,
            "notes": sorted(map(str, notes)) if isinstance(notes, Mapping) else [],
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


def _before_cuts(name: str, dataset: DatasetAccount, sum_weights: float) -> dict[str, Any]:
    """The events before any cut: those that were read, or those that their own skim read."""
    counts = [file.events_before_cuts for file in dataset.files]
    if set(counts) <= {None}:
        return {"events_before_cuts": dataset.events_read, "sum_weights": sum_weights}
    if None in counts:
        raise InputError(
            f"dataset {name!r} mixes parts of a skim with other files, and so could not be "
            "normalised: make them two datasets"
        )
    sums = [file.sum_weights_before_cuts for file in dataset.files]
    total = None if None in sums else float(sum(filter(None, sums)))
    return {"events_before_cuts": sum(filter(None, counts)), "sum_weights": total}


def _last_row(cutflow: dict[str, Any]) -> dict[str, Any]:
    return next(reversed(cutflow.values()))
