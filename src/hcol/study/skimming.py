"""The stage that skims a study's samples and works out what each event stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hcol.engine.inputs.filesets import DEFAULT_DATASET, Dataset, Fileset, load_fileset
from hcol.engine.normalisation import scale_factor
from hcol.engine.processor import ColumnProcessor
from hcol.engine.runner import check_input
from hcol.engine.skims.duplicates import NeedsNumbers
from hcol.engine.skims.reading import open_skim
from hcol.engine.skims.writing import skim
from hcol.errors import InputError
from hcol.study.context import StageContext
from hcol.study.samples import Sample, SampleSettings, generated_in
from hcol.study.skimmed import NORMALISATION, SKIM_FOLDER, SkimmedSample


def skim_samples(
    context: StageContext[SampleSettings],
    processor: ColumnProcessor | None = None,
    samples: Mapping[str, Sample] | None = None,
    *,
    within: str = "",
    data_are_added: bool = False,
) -> None:
    """Select each sample's events into `skim/`, and normalise the simulated ones.

    It is a whole stage by itself, which needs the setting `samples` and those of the processor. It
    comes after `generate_samples` if any sample is generated. `SkimmedSamples` reads the result.

    Args:
        context: The stage's own.
        processor: By default, the one that the `Study` names.
        samples: By default, `context.settings.samples`.
        within: The subfolder in which they were generated, and in which the skim goes.
        data_are_added: A data sample keeps one copy of each event. With this, all data samples
            together do.

    >>> from hcol.study import Stage
    >>> stage = Stage("skim", "hcol.study:skim_samples", ("samples", "selection"))
    """
    samples, out = samples or context.settings.samples, context.out / within
    fileset, joined = sample_fileset(samples, out), _joined(samples, data_are_added)
    _check_numbers(context, fileset, joined)
    skim(
        processor or _studys_processor(context),
        fileset,
        out / SKIM_FOLDER,
        client=context.client(),
        progress=context.progress,
        distinct=True,
        joined=joined,
        **context.execution.options(),
    )
    skimmed, generated = open_skim(out / SKIM_FOLDER), generated_in(out)
    context.watch(skimmed.files)
    # Counts of data stay in the skim, since the study may be blinded.
    context.skipped += skimmed.losses([name for name in samples if samples[name].role == "data"])
    counted = skimmed.summary["datasets"]
    described = {
        name: asdict(normalised(name, sample, counted[name], generated.get(name, {})))
        for name, sample in samples.items()
    }
    context.save(str(Path(within, NORMALISATION)), {"samples": described})


def check_given_files(context: StageContext[SampleSettings]) -> None:
    """Refuse unusable `files` before any other sample is generated.

    Args:
        context: That of the skim stage, of which this is the `check`.

    >>> from hcol.study import Stage
    >>> stage = Stage("skim", "hcol.study:skim_samples", check="hcol.study:check_given_files")
    """
    samples, options = context.settings.samples, context.execution.options()
    given = sample_fileset({n: s for n, s in samples.items() if s.files}, context.out)
    if given and len(given) < len(samples) and context.study.processor:
        check_input(_studys_processor(context), given, client=context.client(), **options)
        _check_numbers(context, given, _joined(samples, data_are_added=False))


def sample_fileset(samples: Mapping[str, Sample], out: Path) -> Fileset:
    """Each sample's events before any skim, for `hcol.run`.

    Args:
        samples: Those given as files, and those that were generated.
        out: The folder in which they were generated.

    Returns:
        A fileset with a dataset for each sample, whose metadata says whether it `is_data`.
    """
    fileset, generated = {}, generated_in(out)
    for name, sample in samples.items():
        if sample.is_generated and name not in generated:
            raise InputError(
                f"samples.{name} has no `files`, and no earlier stage has generated it: give its "
                "files, or add a stage of hcol.study:generate_samples to the study"
            )
        listed = sample.files or [out / file for file in generated[name]["files"]]
        datasets = _in_order(listed) if sample.role == "data" else load_fileset(listed)
        if sample.role != "data" and len(datasets.keys() - {DEFAULT_DATASET}) > 1:
            raise InputError(
                f"samples.{name}.files holds the datasets {', '.join(datasets)}, which would "
                "share one cross section: make each a sample, or list them as one dataset"
            )
        files = tuple(file for dataset in datasets.values() for file in dataset.files)
        steps = {
            path: each for dataset in datasets.values() for path, each in dataset.steps.items()
        }
        fileset[name] = Dataset(files, {"is_data": sample.role == "data", **sample.metadata}, steps)
    return fileset


def _studys_processor(context: StageContext[SampleSettings]) -> ColumnProcessor:
    if context.study.processor is None:
        raise InputError("there is nothing to skim with: give the Study a `processor`")
    return resolve_name(context.study.processor)(context.settings, context.execution.device)


def _in_order(listed: Sequence[Any]) -> Fileset:
    """As `load_fileset`, which puts loose files before the datasets of any fileset file."""
    datasets: Fileset = {}
    for _, entries in groupby(listed, lambda entry: str(entry).lower().endswith(".json")):
        for name, dataset in load_fileset(list(entries)).items():
            datasets[f"{len(datasets)}:{name}"] = dataset
    return datasets


def _joined(samples: Mapping[str, Sample], data_are_added: bool) -> list[list[str]]:
    """The groups of data samples that are made of several datasets."""
    data = [name for name, sample in samples.items() if sample.role == "data"]
    if data_are_added and len(data) > 1:
        return [data]
    return [[name] for name in data if len(_in_order(samples[name].files)) > 1]


def _check_numbers(
    context: StageContext[SampleSettings], fileset: Fileset, joined: list[list[str]]
) -> None:
    if data := {name: fileset[name] for group in joined for name in group}:
        check_input(NeedsNumbers(), data, client=context.client(), **context.execution.options())


def normalised(
    name: str, sample: Sample, summary: dict[str, Any], generated: dict[str, Any]
) -> SkimmedSample:
    if (lost := summary["failed_files"]) and not summary["events_read"]:
        raise InputError(
            f"nothing is left of the sample {name!r} ({lost[0]['path']}: {lost[0]['reason']}): "
            "restore its files, or remove the sample"
        )
    if sample.role == "data":
        return SkimmedSample(sample.role, None, None, None)
    cross_section, k_factor = sample.cross_section_pb, 1.0
    if cross_section is None:
        if generated.get("cross_section_pb") is None:
            raise InputError(
                f"samples.{name}.cross_section_pb is needed: its files state none, or one that "
                "leaves out the branching ratio of a forced decay"
            )
        cross_section, k_factor = generated["cross_section_pb"] * sample.k_factor, sample.k_factor
    scale = scale_factor(
        summary,
        name=name,
        cross_section_pb=cross_section,
        luminosity_fb=sample.luminosity_fraction,
        # Events that failed a preselection were not written, but the Runs tree counts them.
        source="runs" if generated.get("cutflow") else sample.sum_weights,
    )
    return SkimmedSample(sample.role, cross_section, scale, summary["events_selected"], k_factor)
