"""The record, in an output folder, of which stages are complete and which files are hcol's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hcol.engine.fingerprints import fingerprint
from hcol.errors import InputError
from hcol.files import PARTIAL_SUFFIX, read_json, write_json

FORMAT_VERSION = 1
RECORDS = Path(".hcol", "stages")
#: Larger files count by their size. Manifests are smaller, and name or hash the rest.
_HASHED_BYTES = 1 << 20


class StageRecord:
    """One stage's fingerprint and files. A file is claimed before it is written."""

    def __init__(self, out: Path, stage: str) -> None:
        self._out = out
        self._path = out / RECORDS / f"{stage}.json"
        stored = read_record(self._path)
        self._fingerprint: str | None = stored.get("fingerprint")
        self._owned: set[str] = set(stored.get("owned", ()))
        self._claimed: set[str] = set()
        #: Of every file that the completed stage consists of.
        self.sizes: dict[str, int] = stored.get("sizes", {})
        #: Of what it wrote, which the same settings need not give again, as on another device.
        self.digest: str | None = stored.get("digest")

    @property
    def files(self) -> set[str]:
        return self._owned.union(self.sizes)

    def is_current(self, key: str) -> bool:
        return self._fingerprint == key and not self._damaged()

    def begin(self) -> None:
        for name in self._owned.intersection(self._damaged()):
            (self._out / name).unlink(missing_ok=True)
        self._fingerprint, self.digest, self.sizes = None, None, {}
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

    def watch(self, paths: list[Path]) -> None:
        self.sizes |= {str(path.relative_to(self._out)): path.stat().st_size for path in paths}

    def finish(self, key: str | None) -> None:
        """Drop the files of earlier settings, and mark the stage complete."""
        for name in self._owned - self._claimed:
            (self._out / name).unlink(missing_ok=True)
        for folder in {(self._out / name).parent for name in self._owned}:
            for killed in folder.glob(f".*{PARTIAL_SUFFIX}"):
                killed.unlink(missing_ok=True)
        self._owned = self._claimed
        self.watch([self._out / name for name in sorted(self._claimed)])
        small = [name for name in sorted(self._claimed) if self.sizes[name] <= _HASHED_BYTES]
        self.digest = fingerprint(sorted(self.sizes.items()), [self._out / name for name in small])
        self._fingerprint = key
        self._save()

    def _damaged(self) -> list[str]:
        return [
            name
            for name, size in self.sizes.items()
            if not (self._out / name).exists() or (self._out / name).stat().st_size != size
        ]

    def _save(self) -> None:
        content: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "fingerprint": self._fingerprint,
            "owned": sorted(self._owned),
            "sizes": self.sizes,
            "digest": self.digest,
        }
        write_json(self._path, content)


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


def recorded_files(out: Path) -> Iterator[Path]:
    """Every file that a stage wrote to `out`."""
    for path in (out / RECORDS).glob("*.json"):
        yield from (out / name for name in StageRecord(out, path.stem).files)
