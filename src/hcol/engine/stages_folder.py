"""Refusing an output folder in which a run would destroy another study's files or its own input."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hcol.columns.locations import is_url
from hcol.engine.filesets import load_fileset
from hcol.engine.fingerprints import input_fingerprint
from hcol.engine.stages_store import RECORDS, read_record, recorded_files
from hcol.engine.study import StudySettings
from hcol.errors import InputError
from hcol.files import write_json
from hcol.settings import RelativeLocation


def claim_folder(out: Path, study: str) -> None:
    """Stages of the same name in two studies would remove each other's files."""
    path = out / RECORDS.parent / "study.json"
    if not path.exists():
        write_json(path, {"format_version": 1, "study": study})
    elif (other := read_record(path)["study"]) != study:
        raise InputError(f"{out} holds the study {other!r}, not {study!r}: use another --out")


def refuse_own_output(settings: StudySettings, out: Path) -> None:
    """A run removes the files of earlier settings, so none of them can be its input."""
    own = {path.resolve() for path in recorded_files(out)}
    for location in filterfalse(is_url, locations(settings)):
        if out.resolve().is_relative_to(Path(location).resolve()):
            raise InputError(
                f"{out} is inside the input {location}, so the output would be read as events: "
                "use another --out"
            )
        for path in _files(location) if own else ():
            if path.resolve() in own:
                raise InputError(
                    f"the input {path} is an output of {out}, which this run would replace: "
                    "use another --out"
                )


def location_stamps(location: str) -> str | None:
    """Changes with the files that a setting names. The stage says what is wrong with them."""
    with suppress(InputError):
        return input_fingerprint(location)
    return None


def locations(value: Any) -> Iterator[str]:
    """Each setting of the type `Location` in these settings."""
    if isinstance(value, RelativeLocation):
        yield value
    elif isinstance(value, BaseModel | dict):
        yield from locations(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from locations(item)


def _files(location: str) -> list[Path]:
    # The stage that reads the input says what is wrong with it.
    with suppress(InputError):
        return [Path(file.path) for own in load_fileset(location).values() for file in own.files]
    return []
