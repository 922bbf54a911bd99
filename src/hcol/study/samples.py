"""The settings of a study's samples, which are generated or given as files."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from hcol.files import read_json
from hcol.settings import Location, OneOrMore, Settings, WithoutNulls, overlay
from hcol.simulate.command_effects import uncounted_decay, why_ignored
from hcol.simulate.settings import Detector, Generator
from hcol.study.definition import StudySettings

#: Lists what the `simulate` stage generated.
MANIFEST = "samples/samples.json"


def generated_in(out: Path) -> dict[str, Any]:
    """The files, counts and cross section of each sample that was generated in a folder."""
    return read_json(out / MANIFEST)["samples"] if (out / MANIFEST).exists() else {}


def _refuse_ignored(commands: tuple[str, ...]) -> None:
    for line in commands:
        if reason := why_ignored(line):
            raise ValueError(f"cannot use the Pythia command {line!r}: {reason}")


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"(?!\.)[^/\\\x00-\x1f]{1,100}", name):
        raise ValueError("it names a folder: use up to 100 characters, no slash and no first dot")
    return name


#: Text that can name a folder.
SampleName = Annotated[str, AfterValidator(_folder_name)]
Kind = TypeVar("Kind", bound="Sample")
#: `Samples[MySample]` is the type of a study's samples, by name.
Samples = Annotated[dict[SampleName, Kind], WithoutNulls]


class Sample(Settings):
    """The events of one process, or of data: given as files, or generated.

    >>> Sample(role="signal", files="ggH/*.root", cross_section_pb=0.0106).is_generated
    False
    """

    role: Literal["signal", "background", "data"] = Field(
        default="background", description="What the sample is in a training and in a fit"
    )
    files: Annotated[tuple[Location, ...], OneOrMore] = Field(
        default=(),
        description="Paths, globs, folders, URLs or filesets; if given, nothing is generated",
    )
    generator: Generator | None = Field(default=None, description="What to generate")
    events: int = Field(
        default=10_000, ge=1, le=10**9, description="Times `simulation.scale`, to generate"
    )
    shard_events: int | None = Field(
        default=None, ge=1, le=10**7, description="In place of `simulation.shard_events`"
    )
    cross_section_pb: float | None = Field(
        default=None, gt=0, description="σ times branching ratios; if null, the generator's"
    )
    k_factor: float = Field(
        default=1.0, gt=0, description="Multiplies the generator's σ, but never `cross_section_pb`"
    )
    luminosity_fraction: float = Field(
        default=1.0, gt=0, le=1, description="The part of the luminosity that it stands for"
    )
    sum_weights: Literal["auto", "events", "runs"] = Field(
        default="auto",
        description="Normalise to the events' own weights, or to the `Runs` tree's sum",
    )

    @property
    def is_generated(self) -> bool:
        return not self.files

    @property
    def metadata(self) -> dict[str, Any]:
        """What the study's processor is told about the sample, as its dataset's metadata."""
        return {}

    @model_validator(mode="after")
    def _can_be_made_and_normalised(self) -> Self:
        if not self.files and self.generator is None:
            raise ValueError("a sample needs `files` or a `generator`")
        is_normalised = self.is_generated or self.cross_section_pb or self.k_factor != 1
        if self.role == "data" and is_normalised:
            raise ValueError("data need `files`, and have no cross section or K factor")
        if self.role == "data" and self.luminosity_fraction != 1:
            raise ValueError("data are counted as they are, and have no `luminosity_fraction`")
        if self.role != "data" and self.files and self.cross_section_pb is None:
            raise ValueError("a simulated sample given as `files` needs `cross_section_pb`")
        if self.is_generated and self.generator:
            _refuse_ignored(self.generator.pythia)
        if problem := self.cross_section_problem():
            raise ValueError(problem)
        return self

    def cross_section_problem(self, shared_commands: tuple[str, ...] = ()) -> str | None:
        """Why the generator's cross section, on which the sample relies, would be wrong."""
        if self.files or self.generator is None or self.cross_section_pb is not None:
            return None
        command = uncounted_decay(self.generator, shared_commands)
        return command and (
            f"{command!r} forces a decay whose branching ratio the generator's cross section "
            "leaves out: state σ times branching ratios as `cross_section_pb`"
        )


class Simulation(Settings):
    """How much is generated, and what all generated samples have in common.

    >>> Simulation(multiparton_interactions=False).commands
    ('PartonLevel:MPI = off',)
    """

    seed: int = Field(default=1, ge=0, description="Another seed gives independent events")
    scale: float = Field(
        default=1.0, gt=0, le=10_000, description="Multiplies every sample's `events`"
    )
    shard_events: int = Field(
        default=10_000, ge=1, le=10**6, description="Events in each file and task"
    )
    pythia: Annotated[tuple[str, ...], OneOrMore] = Field(
        default=(), description="Pythia commands that follow every sample's own"
    )
    multiparton_interactions: bool = Field(default=True, description="Pythia's; off is much faster")

    @property
    def commands(self) -> tuple[str, ...]:
        return self.pythia + (() if self.multiparton_interactions else ("PartonLevel:MPI = off",))

    @model_validator(mode="after")
    def _commands_act(self) -> Self:
        _refuse_ignored(self.pythia)
        return self


class SampleSettings(StudySettings):
    """The settings of a study that has samples. Subclass it to add a selection and the rest.

    >>> samples = {"2018": {"role": "data", "files": "data/"}, "removed": None}
    >>> list(SampleSettings(study="mine", samples=samples).samples)
    ['2018']
    """

    samples: Samples[Sample] = Field(description="By name; null removes one")
    luminosity_fb: float = Field(default=1.0, gt=0, description="Integrated luminosity, in fb⁻¹")
    simulation: Simulation = Simulation()
    detector: Detector = Detector()

    @model_validator(mode="before")
    @classmethod
    def _samples_start_from_the_study(cls, values: Any) -> Any:
        """A sample's block with the name of one of the study's gives only what differs from it."""
        if not isinstance(values, dict) or not isinstance(values.get("samples"), dict):
            return values
        samples = {
            name: sample
            | {k: overlay(values.get(k), v) for k, v in sample.items() if isinstance(v, dict)}
            for name, sample in values["samples"].items()
            if isinstance(sample, dict)
        }
        return values | {"samples": values["samples"] | samples}

    @model_validator(mode="after")
    def _cross_sections_hold(self) -> Self:
        """The commands that all samples share may force a decay too."""
        for name, sample in self.samples.items():
            if problem := sample.cross_section_problem(self.simulation.pythia):
                raise ValueError(f"samples.{name}: {problem}")
        return self
