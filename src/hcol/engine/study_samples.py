"""The settings of a study's samples, which are generated or given as files."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hcol.settings import Location, OneOrMore, Settings
from hcol.simulate.settings import Generator

#: Lists what the `simulate` stage generated.
MANIFEST = "samples/samples.json"


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"(?!\.)[^/\\\x00-\x1f]{1,100}", name):
        raise ValueError("it names a folder: use up to 100 characters, no slash and no first dot")
    return name


SampleName = Annotated[str, AfterValidator(_folder_name)]


def without_removed(entries: Any) -> Any:
    """Drop the entries set to null, which is how an overlay removes one."""
    if not isinstance(entries, Mapping):
        return entries
    return {name: entry for name, entry in entries.items() if entry is not None}


class Sample(Settings):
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
    def _has_a_source(self) -> Self:
        if not self.files and self.generator is None:
            raise ValueError("a sample needs `files` or a `generator`")
        return self


class Simulation(Settings):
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
