"""The commands that take a study: run, simulate, skim and init."""

import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

from dask.system import CPU_COUNT

import hcol
from hcol.cli.display import print_table, stage_bars
from hcol.columns.io.cache_store import DEFAULT_GB, ColumnCache
from hcol.columns.io.locations import is_url
from hcol.engine.cluster.connecting import connect
from hcol.engine.inputs.filesets import Fileset, load_fileset
from hcol.engine.skims.reading import SUMMARY_NAME, Skim
from hcol.errors import InputError
from hcol.files import place_of, read_json
from hcol.kernels.device import require_device
from hcol.study.context import Execution
from hcol.study.definition import Study, StudySettings, find_study, running_settings
from hcol.study.running import run_study
from hcol.study.study_file import DEFAULT_PRESET, load_study

#: Reading this much takes about as long as a worker's imports.
_BYTES_PER_WORKER = 32 << 20


def run(options: Namespace) -> None:
    study, settings, out, execution = _prepare(options)
    if not isinstance(out, Path):
        raise InputError(
            f"a study's folder must be on this machine's disk, and not at {out}. The workers need "
            "not see it"
        )
    with stage_bars() as bars:
        skipped = run_study(study, settings, out, execution, bars, options.until)
    _print_skipped(skipped)
    if options.until not in (None, study.stages[-1].name):
        print(f"Output: {out}")
        return
    if study.headline:
        results = read_json(out / "results.json")
        print_table(study.headline(results))
    print(f"Report: {out / 'report.html'}" if (out / "report.html").exists() else f"Output: {out}")


def simulate(options: Namespace) -> None:
    run(Namespace(**vars(options), until="simulate"))


def skim(options: Namespace) -> None:
    study, settings, out, execution = _prepare(options)
    if study.processor is None:
        raise InputError(f"the study {settings.study!r} has no processor to skim with")
    fileset = load_fileset(options.files)
    processor = resolve_name(study.processor)(settings, execution.device)
    workers = _useful_workers(fileset) if options.workers is None else options.workers
    where = workers, options.scheduler, options.device, execution.batch
    with stage_bars() as bars, connect(*where) as client:
        progress = bars.start("skim")
        hcol.skim(
            processor,
            fileset,
            out,
            client=client,
            progress=progress,
            distinct=True,
            **execution.options(),
        )
        bars.finish("skim", reused=False)
    # The parts were checked as they were published.
    _print_skim(Skim(out, read_json(out / SUMMARY_NAME)), getattr(settings, "blinded", False))


def _print_skim(skimmed: Skim, is_blinded: bool) -> None:
    datasets, out = skimmed.summary["datasets"], skimmed.folder
    blinded = [name for name, dataset in datasets.items() if is_blinded and dataset["is_data"]]
    shown = {name: dataset for name, dataset in datasets.items() if name not in blinded}
    for name, dataset in shown.items():
        cuts = dataset["cutflow"].items()
        rows = [[cut, f"{left['events']:,}", f"{left['weight']:.6g}"] for cut, left in cuts]
        print_table([[f"Cut on {name}", "Events", "Sum of weights"], *rows])
    for name, dataset in datasets.items():
        for note in dataset.get("notes", ()):
            print(f"{name}: {note}")
    _print_skipped(skimmed.losses(blinded))
    for name in blinded:
        print(f"Skimmed {name} into {out}. These are blinded data, so no count is shown.")
    if shown:
        selected, read = (
            sum(row[key] for row in shown.values()) for key in ("events_selected", "events_read")
        )
        print(f"Selected {selected:,} of {read:,} events into {out}")


def init(options: Namespace) -> None:
    # As bytes, since a study file is UTF-8 whatever the terminal is.
    sys.stdout.buffer.write(find_study(options.study).defaults.read_bytes())


def _prepare(options: Namespace) -> tuple[Study, StudySettings, Path, Execution]:
    study, settings = load_study(options.study, options.preset, options.overrides)
    stated = running_settings(settings)
    is_placed = options.workers is not None or options.scheduler
    batch = None if is_placed else stated.get("cluster")
    if options.device != "cpu" and not (options.scheduler or batch):
        require_device(options.device)
    folder = stated.get("cache") if options.cache is None else options.cache
    size = stated.get("cache_gb", DEFAULT_GB) if options.cache_gb is None else options.cache_gb
    # So that a processor which keeps the settings is the same one, with or without a cache.
    defaults = {name: StudySettings.model_fields[name].default for name in stated}
    settings = settings.model_copy(update=defaults)
    execution = Execution(
        CPU_COUNT if options.workers is None else options.workers,
        options.scheduler,
        options.device,
        options.chunk_size,
        options.skip_bad_files,
        None if folder is None else ColumnCache(folder, size),
        batch,
    )
    # A folder keeps one set of samples, so a smoke test must not land on those of a long run.
    ending = "" if options.preset == DEFAULT_PRESET else f"-{options.preset}"
    out = options.out or Path("out", Path(options.study).stem + ending)
    return study, settings, place_of(out), execution


def _useful_workers(fileset: Fileset) -> int:
    """One for each core, unless local input is too small to repay their start."""
    size = 0
    for file in (file for dataset in fileset.values() for file in dataset.files):
        if is_url(file.path) or size >= CPU_COUNT * _BYTES_PER_WORKER:
            return CPU_COUNT
        with suppress(OSError):
            size += Path(file.path).stat().st_size
    workers = min(size // _BYTES_PER_WORKER, CPU_COUNT)
    return workers if workers > 1 else 0


def _print_skipped(lines: list[str]) -> None:
    for line in lines:
        print(f"hcol: skipped {line}", file=sys.stderr)
