"""What a study is made of, and how installed ones are found."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from inspect import get_annotations
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from hcol.engine.cluster.settings import BatchCluster
from hcol.errors import InputError
from hcol.settings import Settings

ENTRY_POINT_GROUP = "hcol.studies"


def _anchorable(folder: str) -> str | Path:
    """A `Path` is taken relative to the study file. `~` and variables are left to the workers."""
    is_plain = folder and not folder.startswith(("~", "$")) and "://" not in folder
    return Path(folder) if is_plain else folder


class StudySettings(Settings):
    """The top level of a study file. A study's own settings subclass it.

    >>> class Mine(StudySettings):
    ...     muon_pt: float = 20.0
    >>> Mine(study="mine").muon_pt
    20.0
    """

    study: str = Field(description="The name under which the study is installed")
    cache: Annotated[str, AfterValidator(_anchorable)] | None = Field(
        default=None,
        exclude=True,
        description="A folder on each worker's disk that keeps decompressed columns for later runs",
    )
    cache_gb: float = Field(
        default=20.0, gt=0, exclude=True, description="The most that the cache may hold, in GB"
    )
    cluster: BatchCluster | None = Field(
        default=None, exclude=True, description="Batch jobs to run on, in place of local workers"
    )


def running_settings(settings: StudySettings) -> dict[str, Any]:
    """Those of the column cache and the cluster, which say how to run and so belong to no stage.

    A study that declares a setting of its own under one of these names keeps it.
    """
    kinds = takewhile(lambda kind: kind is not StudySettings, type(settings).__mro__)
    taken = {name for kind in kinds for name in get_annotations(kind)}
    names = "cache", "cache_gb", "cluster"
    return {name: getattr(settings, name) for name in names if name not in taken}


@dataclass(frozen=True)
class Stage:
    """One step of a study: a function of some settings and of earlier stages' files.

    Functions are named as `module:function`, so that their imports cost nothing unless they run.

    Attributes:
        name: What `--until` and later stages call it.
        function: It takes a `StageContext`.
        settings: The top-level settings that it uses. It can read no others, so none can go stale.
        after: The earlier stages whose files it reads.
        inputs: A function from those settings to anything that identifies inputs which they do not
            name. It is called before any work, so it may also check them.
        check: A function of its `StageContext`, called before an earlier stage does any work.
        optional: Whether it runs only when `--until` names it.

    >>> Stage("skim", "hcol.study:skim_samples", settings=("samples", "selection")).after
    ()
    """

    name: str
    function: str
    settings: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    inputs: str | None = None
    check: str | None = None
    optional: bool = False


@dataclass(frozen=True)
class Study:
    """A study, as registered under the `hcol.studies` entry point.

    Attributes:
        settings: The class of its study files.
        defaults: The commented study file that holds the defaults and the presets.
        stages: In the order in which they run.
        processor: `module:function`, from the settings and the device to the `ColumnProcessor`
            that selects events. `skim_samples`, `hcol skim` and `hcol inspect` use it.
        headline: From the content of results.json to the rows that end a run, header first.
        variants: Names and `--set` values of what `hcol inspect` should try on a file.

    >>> Study(StudySettings, Path("study.yaml"), (Stage("count", "mine:count"),)).stages[0].name
    'count'
    """

    settings: type[StudySettings]
    defaults: Path
    stages: tuple[Stage, ...]
    processor: str | None = None
    headline: Callable[[Any], list[list[str]]] | None = None
    variants: tuple[tuple[str, tuple[str, ...]], ...] = (("", ()),)


def study_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def find_study(name: str) -> Study:
    if name not in study_names():
        raise InputError(
            f"no study named {name!r}: give one of {', '.join(study_names())}, or a YAML study file"
        )
    return entry_points(group=ENTRY_POINT_GROUP)[name].load()
