"""The stage that skims a study's samples and works out what each event stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hcol.engine.fingerprints import input_fingerprint
from hcol.engine.inputs.filesets import DEFAULT_DATASET, Dataset, Fileset, load_fileset
from hcol.engine.skims.reading import SUMMARY_NAME
from hcol.errors import InputError
from hcol.files import read_json, write_json
from hcol.study.samples import MANIFEST
from hcol.study.stages import StageContext

SKIM_FOLDER = "skim"
_NORMALISATION = "normalisation.json"


@dataclass(frozen=True)
class SkimmedSample:
    role: str
    #: With any K factor; None for data.
    cross_section_pb: float | None
    #: Turns a raw weight into events per fb⁻¹; None for data.
    scale_per_fb: float | None
    events_selected: int
    #: What the generator's cross section was multiplied by; 1 where that was not used.
    k_factor: float = 1.0

    def scale(self, luminosity_fb: float = 1.0) -> float:
        return 1.0 if self.scale_per_fb is None else self.scale_per_fb * luminosity_fb


def given_files(settings: Any) -> Any:
    """Identifies the users' files, so that the skim is repeated when one changes."""
    given = _fileset(settings.samples, {})
    return input_fingerprint(given) if given else None


def check_given_files(context: StageContext) -> None:
    """A stage's `check`: refuse the users' files before other samples are generated."""
    samples, execution = context.settings.samples, context.execution
    given = _fileset(samples, {})
    if given and len(given) < len(samples) and context.study.processor:
        from hcol.engine.runner import check_input

        processor = resolve_name(context.study.processor)(context.settings, execution.device)
        check_input(processor, given, client=context.client(), **execution.options())
        _check_numbers(context, given, _joined(samples, data_are_added=False))


def skim_samples(
    context: StageContext,
    processor: Any,
    samples: Mapping[str, Any] | None = None,
    *,
    within: str = "",
    data_are_added: bool = False,
) -> None:
    """Skim `samples`, by default `settings.samples`, into `skim/`. A sample's `role` may be "data".

    `within` is the subfolder in which they were generated, and in which the skim goes. A data
    sample keeps one copy of each event; with `data_are_added`, all data samples together do.
    """
    from hcol.engine.skims import open_skim, skim

    samples, out = samples or context.settings.samples, context.out / within
    generated = read_json(out / MANIFEST)["samples"]
    fileset = sample_fileset(samples, out)
    options = context.execution.options()
    folder = out / SKIM_FOLDER
    joined = _joined(samples, data_are_added)
    _check_numbers(context, fileset, joined)
    skim(
        processor,
        fileset,
        folder,
        client=context.client(),
        progress=context.progress,
        distinct=True,
        joined=joined,
        **options,
    )
    skimmed = open_skim(folder)
    summary = skimmed.summary
    context.watch(skimmed.files)
    # Counts of data stay in the skim, since the study may be blinded.
    data = [name for name, sample in samples.items() if sample.role == "data"]
    context.skipped += skimmed.losses(blinded=data)
    described = {
        name: asdict(_normalise(name, sample, summary["datasets"][name], generated.get(name, {})))
        for name, sample in samples.items()
    }
    for name in data:
        described[name]["events_selected"] = None
    normalisation = context.output(str(Path(within, _NORMALISATION)))
    write_json(normalisation, {"format_version": 1, "samples": described})


def sample_fileset(samples: Mapping[str, Any], out: Path) -> Fileset:
    """Each sample's files: those given, or those that were generated in `out`."""
    generated = read_json(out / MANIFEST)["samples"]
    made = {name: [out / file for file in sample["files"]] for name, sample in generated.items()}
    return _fileset(samples, made)


def skimmed_samples(out: Path) -> dict[str, SkimmedSample]:
    """The `events_selected` of data come from the skim itself, and are not blinded."""
    samples = read_json(out / _NORMALISATION)["samples"]
    if uncounted := [name for name, own in samples.items() if own["events_selected"] is None]:
        skimmed = read_json(out / SKIM_FOLDER / SUMMARY_NAME)["datasets"]
        for name in uncounted:
            samples[name]["events_selected"] = skimmed[name]["events_selected"]
    return {name: SkimmedSample(**sample) for name, sample in samples.items()}


def _fileset(samples: Mapping[str, Any], generated: Mapping[str, list[Path]]) -> Fileset:
    fileset = {}
    for name, sample in samples.items():
        if listed := sample.files or generated.get(name):
            datasets = _in_order(listed) if sample.role == "data" else load_fileset(listed)
            if sample.role != "data" and len(datasets.keys() - {DEFAULT_DATASET}) > 1:
                raise InputError(
                    f"samples.{name}.files holds the datasets {', '.join(datasets)}, which would "
                    "share one cross section: make each a sample, or list them as one dataset"
                )
            files = [file for dataset in datasets.values() for file in dataset.files]
            metadata = {"is_data": sample.role == "data", **sample.metadata}
            fileset[name] = Dataset(tuple(files), metadata)
    return fileset


def _in_order(listed: Sequence[Any]) -> Fileset:
    """As `load_fileset`, which puts loose files before the datasets of any fileset file."""
    datasets: Fileset = {}
    for _, entries in groupby(listed, lambda entry: str(entry).lower().endswith(".json")):
        for name, dataset in load_fileset(list(entries)).items():
            datasets[f"{len(datasets)}:{name}"] = dataset
    return datasets


def _joined(samples: Mapping[str, Any], data_are_added: bool) -> list[list[str]]:
    """The groups of data samples that are made of several datasets."""
    data = [name for name, sample in samples.items() if sample.role == "data"]
    if data_are_added and len(data) > 1:
        return [data]
    return [[name] for name in data if len(_in_order(samples[name].files)) > 1]


def _check_numbers(context: StageContext, fileset: Fileset, joined: list[list[str]]) -> None:
    from hcol.engine.runner import check_input
    from hcol.engine.skims.duplicates import NeedsNumbers

    if data := {name: fileset[name] for group in joined for name in group}:
        check_input(NeedsNumbers(), data, client=context.client(), **context.execution.options())


def _normalise(name: str, sample: Any, summary: Any, generated: Any) -> SkimmedSample:
    from hcol.engine.normalisation import scale_factor

    if (lost := summary["failed_files"]) and not summary["events_read"]:
        raise InputError(
            f"nothing is left of the sample {name!r} ({lost[0]['path']}: {lost[0]['reason']}): "
            "restore its files, or remove the sample"
        )
    if sample.role == "data":
        return SkimmedSample(sample.role, None, None, summary["events_selected"])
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
        luminosity_fb=1.0,
        # Events that failed a preselection were not written, but the Runs tree counts them.
        source="runs" if generated.get("cutflow") else sample.sum_weights,
    )
    return SkimmedSample(sample.role, cross_section, scale, summary["events_selected"], k_factor)
