"""`hcol inspect`: what one file holds, and which studies it can feed."""

from argparse import Namespace
from collections.abc import Iterator
from pkgutil import resolve_name

from hcol.columns.branches import Origin
from hcol.columns.io.locations import with_retries
from hcol.columns.io.sources import FileBranches, Source, open_source
from hcol.columns.weights import event_weights
from hcol.engine.inputs.filesets import DEFAULT_DATASET, load_fileset
from hcol.engine.inputs.survey import CHUNK_EVENTS, examine
from hcol.errors import InputError
from hcol.study.definition import find_study, study_names
from hcol.study.study_file import load_study


def inspect(options: Namespace) -> None:
    files = [file for dataset in load_fileset(options.file).values() for file in dataset.files]
    if len(files) > 1:
        raise InputError(f"{options.file} stands for {len(files)} files: name one of them")
    with with_retries(files[0].path, lambda: open_source(*files[0])) as source:
        lines = dict([*_contents(source), *_studies(source)])
    width = max(map(len, lines))
    for title, text in lines.items():
        print(f"{title:<{width}}  {text}")


def _contents(source: Source) -> Iterator[tuple[str, str]]:
    runs = source.runs_totals()
    yield "File", source.path
    yield "Format", f"{source.format} {source.tree or ''}".strip()
    yield "Events", f"{source.num_entries:,}"
    yield "Branches", f"{len(source.names):,}"
    yield "Sum of weights", _weights(source, has_runs=runs is not None)
    if runs:
        yield "Runs tree", f"{runs.sum_weights:,.8g} for {runs.events:,} events"


def _studies(source: Source) -> Iterator[tuple[str, str]]:
    origin = Origin(DEFAULT_DATASET, source.path, source.file_id)
    for name in study_names():
        study = find_study(name)
        for variant, overrides in study.variants if study.processor else ():
            _, settings = load_study(name, overrides=overrides)
            processor = resolve_name(study.processor or "")(settings, "cpu")
            problems = examine(processor, source, origin)[1]
            reasons = "; ".join(problem.removeprefix(f"{source.path}: ") for problem in problems)
            yield f"{name} {variant}".strip(), f"no: {reasons}" if problems else "yes"


def _weights(source: Source, has_runs: bool) -> str:
    origin, total, name = Origin(DEFAULT_DATASET, source.path, source.file_id), 0.0, None
    for start in range(0, source.num_entries or 1, CHUNK_EVENTS):
        stop = min(start + CHUNK_EVENTS, source.num_entries)
        name, weights = event_weights(FileBranches(source, origin, start, stop))
        total += weights.sum(dtype=float)
    if name:
        return f"{total:,.8g} ({name})"
    # Only in NanoAOD does the lack of one branch say that the events are data.
    if {"run", "luminosityBlock"} <= set(source.names) and not has_runs:
        return "none: no generator weight, as in data"
    return "unknown: no branch has a name that hcol knows for a generator weight"
