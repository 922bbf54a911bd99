"""What a study is made of, and how installed ones are found."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from hcol.errors import InputError
from hcol.settings import Settings

ENTRY_POINT_GROUP = "hcol.studies"


class StudySettings(Settings):
    """The top level of a study file."""

    study: str


@dataclass(frozen=True)
class Stage:
    """One step of a study: a function of some settings and of earlier stages' files."""

    name: str
    #: `module:function`, taking a `StageContext`. It is imported only if the stage has to run.
    function: str
    #: The top-level settings that it uses. It can read no others, so none can go stale.
    settings: tuple[str, ...] = ()
    #: The earlier stages whose files it reads.
    after: tuple[str, ...] = ()
    #: `module:function`, from those settings to anything that identifies inputs outside the folder.
    inputs: str | None = None
    #: `module:function`, taking its `StageContext`. It is called before earlier stages do any work.
    check: str | None = None
    #: Whether it runs only when `--until` names it.
    optional: bool = False


@dataclass(frozen=True)
class Study:
    """A study, as registered under the `hcol.studies` entry point."""

    settings: type[StudySettings]
    #: The commented study file that holds the defaults and the presets.
    defaults: Path
    stages: tuple[Stage, ...]
    #: `module:function`, from the settings and the device to the processor that skims events.
    #: Without one, `hcol skim` and `hcol inspect` pass the study by.
    processor: str | None = None
    #: From the content of results.json to the rows that end a run; the first is the header.
    headline: Callable[[Any], list[list[str]]] | None = None
    #: `--set` values for each thing that `hcol inspect` says a file can or cannot feed.
    variants: tuple[tuple[str, tuple[str, ...]], ...] = (("", ()),)


def study_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def find_study(name: str) -> Study:
    if name not in study_names():
        raise InputError(
            f"no study named {name!r}: give one of {', '.join(study_names())}, or a YAML study file"
        )
    return entry_points(group=ENTRY_POINT_GROUP)[name].load()
