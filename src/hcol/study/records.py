"""The record, in an output folder, of which stages are complete and which files are hcol's."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, filterfalse
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import hcol
from hcol.columns.io.locations import is_url
from hcol.engine.fingerprints import fingerprint, input_fingerprint
from hcol.engine.inputs.filesets import load_fileset
from hcol.engine.source_code import version_of
from hcol.errors import InputError
from hcol.files import PARTIAL_SUFFIX, read_json, sha256_of, write_json
from hcol.settings import RelativeLocation
from hcol.study.definition import StudySettings

FORMAT_VERSION = 2
RECORDS = Path(".hcol", "stages")
#: Larger files count by their size. Manifests are smaller, and name or hash the rest.
_HASHED_BYTES = 1 << 20
#: The libraries that generate samples and train models.
_MAKERS = ("pythia8mc", "fastjet", "torch", "lightgbm")
_LASTING = re.compile(r"(?:.*/)?(?:samples|models)/.*-[0-9a-f]{12}")
_logger = logging.getLogger("hcol")


class StageRecord:
    """One stage's fingerprint and files. A file is claimed before it is written."""

    def __init__(self, out: Path, stage: str) -> None:
        self._out = out
        self._path = out / RECORDS / f"{stage}.json"
        stored = read_record(self._path)
        self.key: str | None = stored.get("fingerprint")
        self._owned: set[str] = set(stored.get("owned", ()))
        self._claimed: set[str] = set()
        #: Of every file that the completed stage consists of.
        self.sizes: dict[str, int] = stored.get("sizes", {})
        self._hashes: dict[str, str] = stored.get("hashes", {})
        #: Of what it wrote, which the same settings need not give again, as on another device.
        self.digest: str | None = stored.get("digest")
        #: By the start of its files' names, what each sample or model was made from, and by what.
        self._lasting: dict[str, dict[str, Any]] = stored.get("lasting", {})
        #: Whether hcol 0.1.0 wrote this record, which says nothing of how those were made.
        self.is_first_format = stored.get("format_version") == 1
        if self.is_first_format:
            stems = filter(None, map(_LASTING.match, self._owned))
            self._lasting = {stem[0]: {"installed": "0.1.0"} for stem in stems}
        #: Set while the stage takes such files over, once its settings are known to be theirs.
        self.adopts = False
        self._makers: set[str] = set()

    def is_current(self, key: str) -> bool:
        return self.key == key and not self._damaged()

    def begin(self) -> None:
        """Mark the stage incomplete. A file that has changed may hold the user's work."""
        for path in (self._out / name for name in self._owned.intersection(self._damaged())):
            if path.exists():
                names = (path.with_name(f"{path.name}.changed{n or ''}") for n in count())
                aside = path.rename(next(name for name in names if not name.exists()))
                _logger.warning("hcol: %s is not as hcol wrote it, and is now %s", path, aside.name)
        self.key, self.digest, self.sizes, self._hashes = None, None, {}, {}
        self._save()

    def claim(self, names: list[str]) -> list[Path]:
        paths = [self._out / name for name in names]
        for name, path in zip(names, paths, strict=True):
            if name not in self._owned and path.exists():
                raise InputError(f"{path} was not written by hcol: move it, or use another --out")
        self._claimed.update(names)
        self._owned.update(names)
        self._save()
        return paths

    def stems(
        self, work: Iterable[tuple[str, Any]], version: int | str, libraries: Sequence[str]
    ) -> list[str]:
        """For each place and recipe, how the files that were or will be made from it begin."""
        made_by = {"stage": version, **{name: version_of(name) for name in libraries}}
        self._makers.add(maker := f"{installed()} {version if isinstance(version, int) else ''}")
        by_place: dict[str, list[str]] = {}
        for stem in self._lasting:
            by_place.setdefault(stem.rpartition("-")[0], []).append(stem)
        stems = []
        for place, recipe in work:
            made = {"recipe": fingerprint(recipe), "made_by": made_by}
            stored = by_place.get(place, [])
            if self.adopts and len(stored) == 1:
                self._lasting[stored[0]] |= made
            fitting = (stem for stem in stored if _is_made_so(self._lasting[stem], **made))
            stems.append(next(fitting, f"{place}-{fingerprint(made)[:12]}"))
            self._lasting.setdefault(stems[-1], made | {"installed": maker})
        return stems

    def watch(self, paths: list[Path]) -> None:
        self.sizes |= {str(path.relative_to(self._out)): path.stat().st_size for path in paths}

    def finish(self, key: str | None) -> None:
        """Drop the files of earlier settings, and mark the stage complete.

        Samples and models that other versions made are kept: an upgrade never deletes them.
        """
        stems = {name: stem[0] for name in self._owned if (stem := _LASTING.match(name))}
        kept = {
            name
            for name, stem in stems.items()
            if stem in self._lasting
            and self._lasting[stem]["installed"] not in self._makers
            and (self._out / name).exists()
        }
        for name in self._owned - self._claimed - kept:
            (self._out / name).unlink(missing_ok=True)
        for folder in {(self._out / name).parent for name in self._owned}:
            for killed in folder.glob(f".*{PARTIAL_SUFFIX}"):
                killed.unlink(missing_ok=True)
        self._owned = self._claimed | kept
        remaining = {stems.get(name) for name in self._owned}
        self._lasting = {stem: made for stem, made in self._lasting.items() if stem in remaining}
        self.watch([self._out / name for name in sorted(self._claimed)])
        small = [name for name in sorted(self._claimed) if self.sizes[name] <= _HASHED_BYTES]
        self._hashes = {name: sha256_of(self._out / name) for name in small}
        self.digest = fingerprint(sorted(self.sizes.items()), self._hashes)
        self.key = key
        self._save()

    def _damaged(self) -> list[str]:
        return [
            name
            for name, size in self.sizes.items()
            if not (path := self._out / name).exists()
            or path.stat().st_size != size
            or (name in self._hashes and sha256_of(path) != self._hashes[name])
        ]

    def _save(self) -> None:
        content: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "fingerprint": self.key,
            "owned": sorted(self._owned),
            "sizes": self.sizes,
            "hashes": self._hashes,
            "digest": self.digest,
            "lasting": self._lasting,
        }
        write_json(self._path, content)


def _is_made_so(entry: dict[str, Any], recipe: Any, made_by: Any) -> bool:
    """A machine that lacks a generator can still use what another one made."""
    versions = ((version, entry["made_by"].get(name)) for name, version in made_by.items())
    return entry.get("recipe") == recipe and all(None in v or v[0] == v[1] for v in versions)


def installed() -> str:
    """The versions of hcol and of the libraries that make samples and models, as one text."""
    return " ".join([f"hcol={hcol.__version__}", *(f"{n}={version_of(n)}" for n in _MAKERS)])


def read_record(path: Path) -> dict[str, Any]:
    """The content of one of the files in `.hcol/`; empty if there is none."""
    try:
        stored = read_json(path) if path.exists() else {}
    except ValueError:
        raise InputError(
            f"{path} is damaged, so hcol cannot tell which files are its own: use another --out"
        ) from None
    if stored.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later hcol: upgrade, or use another --out")
    return stored


def claim_folder(out: Path, study: str) -> None:
    """Stages of the same name in two studies would remove each other's files."""
    path = out / RECORDS.parent / "study.json"
    if not path.exists():
        write_json(path, {"format_version": 1, "study": study})
    elif (other := read_record(path)["study"]) != study:
        raise InputError(f"{out} holds the study {other!r}, not {study!r}: use another --out")


def refuse_own_output(settings: StudySettings, out: Path) -> None:
    """A run removes the files of earlier settings, so none of them can be its input."""
    records = map(read_record, (out / RECORDS).glob("*.json"))
    written = {(out / name).resolve() for r in records for name in (*r["owned"], *r["sizes"])}
    for location in filterfalse(is_url, locations(settings)):
        if out.resolve().is_relative_to(Path(location).resolve()):
            raise InputError(
                f"{out} is inside the input {location}, so the output would be read as events: "
                "use another --out"
            )
        for path in _files(location) if written else ():
            if path.resolve() in written:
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
        return [Path(file.path) for each in load_fileset(location).values() for file in each.files]
    return []
