"""Reading what the skim stage wrote: each sample's events, and what each of them stands for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from hcol.engine.account import versions
from hcol.engine.fingerprints import rows_fingerprint
from hcol.engine.skims.reading import Skim, open_skim
from hcol.engine.source_code import version_of
from hcol.files import at_hand, read_json, without_secrets
from hcol.study.context import StageContext
from hcol.study.definition import StudySettings
from hcol.study.samples import generated_in

SKIM_FOLDER = "skim"
NORMALISATION = "normalisation.json"
_COUNTS = ("events_selected", "events_read", "sum_weights", "duplicates_dropped")


@dataclass(frozen=True)
class SkimmedSample:
    """What one sample's raw weights stand for.

    Attributes:
        role: "signal", "background" or "data".
        cross_section_pb: In pb, with any K factor; None for data.
        scale_per_fb: Turns a raw weight into events for each fb⁻¹ of the study; None for data.
        events_selected: The rows of the skim; None without one, and for data, which may be blinded.
        k_factor: What the generator's cross section was multiplied by; 1 where that was not used.
    """

    role: str
    cross_section_pb: float | None
    scale_per_fb: float | None
    events_selected: int | None
    k_factor: float = 1.0

    def scale(self, luminosity_fb: float = 1.0) -> float:
        """Give what turns a raw weight into a yield at this luminosity. For data it is 1."""
        return 1.0 if self.scale_per_fb is None else self.scale_per_fb * luminosity_fb


class SkimmedSamples:
    """The samples of an output folder, after the stage `skim_samples`.

    Args:
        out: The output folder, which is a stage's `context.out`.
        folder: The skim within it. A later skim of the same samples, such as of their scores, is
            normalised as the first.

    Attributes:
        samples: Each sample's role and normalisation, by name.

    >>> def mean_mass(context: StageContext) -> None:
    ...     events = SkimmedSamples(context.out).read("signal", ["mass"])
    ...     mean = np.average(events["mass"], weights=events["weight"])
    ...     context.save("mass.json", {"mean": mean})
    """

    def __init__(self, out: Path, folder: str = SKIM_FOLDER) -> None:
        self.out, self._folder = out, folder
        stored = read_json(out / NORMALISATION)["samples"]
        self.samples = {name: SkimmedSample(**sample) for name, sample in stored.items()}

    @cached_property
    def skim(self) -> Skim:
        """The skim itself, with its summary and its other tables."""
        return open_skim(self.out / self._folder)

    @cached_property
    def parts(self) -> dict[str, list[str]]:
        """Each dataset's Parquet files of the table `events`, as a fileset for `hcol.run`."""
        return self.skim.fileset()

    @cached_property
    def columns(self) -> set[str]:
        """The columns that every part of the table `events` has."""
        paths = (path for parts in self.parts.values() for path in parts)
        return set.intersection(*({*pq.read_schema(at_hand(path)).names} for path in paths))

    def named(self, *roles: str) -> list[str]:
        """Give the names of the samples that have one of these roles."""
        return [name for name, sample in self.samples.items() if sample.role in roles]

    def count(self, role: str) -> int:
        """Give the number of selected events of a role. It is not blinded."""
        datasets = self.skim.summary["datasets"]
        return sum(datasets[name]["events_selected"] for name in self.named(role))

    def total(self, role: str, outputs: Mapping[str, Any], luminosity_fb: float = 1.0) -> Any:
        """Add the histograms, or sums of raw weights, of a role's samples as yields."""
        scales = {name: self.samples[name].scale(luminosity_fb) for name in self.named(role)}
        return sum(outputs[name] * scale for name, scale in scales.items())

    def rows_hash(self, names: Iterable[str], columns: Sequence[str] | None = None) -> str:
        """Give a hash of these samples' rows, whatever their chunks, for the recipe of a `Work`."""
        return rows_fingerprint([part for name in names for part in self.parts[name]], columns)

    def read(
        self,
        role: str | Sequence[str],
        columns: Sequence[str],
        keep: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """Read flat columns of a role's events into memory.

        Args:
            role: "signal", "background" or "data"; or a list of samples' names.
            columns: The columns of the table `events`, which must also have `weight`.
            keep: From the column `event_hash` to the rows to keep, such as those of a fold. The
                events then come in the order of their hashes, and not in that of the files.

        Returns:
            The columns, and `weight` as signed events for each fb⁻¹. Data keep their own weight.
        """
        names = [*columns, "weight", *["event_hash"] * bool(keep)]
        pieces: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for name in self.named(role) if isinstance(role, str) else role:
            for path in self.parts[name]:
                with pq.ParquetFile(at_hand(path)) as file:
                    table = file.read(list(pieces), use_threads=False)
                rows = keep(table["event_hash"].to_numpy()) if keep else slice(None)
                for column, values in pieces.items():
                    values.append(table[column].to_numpy()[rows])
                weight = pieces["weight"][-1]
                pieces["weight"][-1] = weight.astype(float) * self.samples[name].scale()
        order = np.argsort(np.concatenate(pieces["event_hash"]), kind="stable") if keep else ...
        return {
            name: np.concatenate(pieces.pop(name) or [np.empty(0)])[order] for name in list(pieces)
        }


def common_results(
    context: StageContext[StudySettings], libraries: Sequence[str] = ()
) -> dict[str, Any]:
    """The part of `results.json` that says what was run, and on what.

    Args:
        context: That of the last stage. The settings that it declares are the ones recorded.
        libraries: Those whose versions decide the results, besides hcol's own.

    Returns:
        `study`, `settings` and `versions`. If the stage declares `samples` and `luminosity_fb`,
        there are also `samples`, with each one's normalisation and its cutflow in events and in
        yields, `inputs`, `failed_files` and `selection`. If the settings have a true attribute
        `blinded`, every count of data is None. With no skim, there are only the normalisations.

    >>> def report(context: StageContext) -> None:
    ...     context.save("results.json", {"mu": 1.0, **common_results(context, ["pyhf"])})
    """
    settings: Any = context.settings
    results = {
        "study": settings.study,
        "settings": without_secrets(settings.model_dump(mode="json", warnings=False)),
        "versions": versions() | {name: version_of(name) for name in libraries},
    }
    if not {"samples", "luminosity_fb"} <= vars(settings).keys():
        return results
    skimmed, generated = SkimmedSamples(context.out), generated_in(context.out)
    if not (context.out / SKIM_FOLDER).exists():  # `fill_samples` keeps no events
        return {
            "samples": {name: asdict(each) for name, each in skimmed.samples.items()},
            **results,
        }
    summary, samples = skimmed.skim.summary, {}
    blinded = skimmed.named("data") if getattr(settings, "blinded", False) else []
    for name, sample in skimmed.samples.items():
        counted, made = summary["datasets"][name], generated.get(name, {})
        cuts = {cut: (left["events"], left["weight"]) for cut, left in counted["cutflow"].items()}
        if before := made.get("cutflow"):  # the skim saw only what had passed already
            cuts = {"all": (made["events_generated"], made["sum_weights"])}
            cuts |= {cut: (left["events"], left["sum_weights"]) for cut, left in before.items()}
        scale, is_shown = sample.scale(settings.luminosity_fb), name not in blinded
        samples[name] = {
            **asdict(sample),
            **{key: counted[key] if is_shown else None for key in _COUNTS},
            "notes": list(counted.get("notes", ())),
            "generator_cross_section_pb": made.get("cross_section_pb"),
            "cutflow": {
                cut: {"events": n if is_shown else None, "yield": w * scale if is_shown else None}
                for cut, (n, w) in cuts.items()
            },
        }
    inputs = skimmed.skim.accounts(blinded)
    lost = [file for account in inputs.values() for file in account["failed_files"]]
    of_skim = {"failed_files": lost, "inputs": inputs, "selection": summary["processor"]}
    return {"samples": samples, **of_skim, **results}
