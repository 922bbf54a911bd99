"""Folders on remote storage, such as `root://` and `s3://`, with the methods of a `Path`.

fsspec's file systems differ in how they list a folder, rename, and report a missing file. Here they
all behave as a disk does, as far as skims and checkpoints need.
"""

import errno
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO, Any

import fsspec

from hcol.errors import UnavailableError

#: xrootd raises a plain OSError, with its own code in the text.
XROOTD_NOT_FOUND = "[3011]"
#: Where there are no folders and no renaming, and an upload appears whole or not at all.
_OBJECT_STORES = ("s3:", "s3a:", "gs:", "gcs:", "az:", "abfs:")


@dataclass(frozen=True, order=True)
class StorePath:
    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: Any) -> "StorePath":
        return StorePath(f"{self.url}/{name}")

    name = property(lambda self: posixpath.basename(self.url))
    stem = property(lambda self: PurePosixPath(self.name).stem)
    suffix = property(lambda self: PurePosixPath(self.name).suffix)
    parent = property(lambda self: StorePath(posixpath.dirname(self.url)))

    def with_name(self, name: str) -> "StorePath":
        return self.parent / name

    def relative_to(self, folder: "StorePath") -> PurePosixPath:
        return PurePosixPath(self.url.removeprefix(f"{folder}/"))

    @contextmanager
    def _reached(self) -> Iterator[tuple[Any, str]]:
        """Listings are never cached, since other processes write there too."""
        try:
            yield fsspec.url_to_fs(self.url, use_listings_cache=False)
        except ImportError as error:
            raise UnavailableError(
                f"cannot reach {self} ({error}): install hcol's `remote` extra (hcol[remote])"
            ) from error
        except Exception as error:  # Each library has errors of its own.
            if isinstance(error, FileNotFoundError) or XROOTD_NOT_FOUND in str(error):
                raise FileNotFoundError(errno.ENOENT, "No such file or folder", self.url) from error
            if isinstance(error, OSError) and error.filename:
                raise
            raise OSError(errno.EIO, " ".join(str(error).split()), self.url) from error

    def stat(self) -> Any:
        with self._reached() as (store, inner):
            found = store.info(inner)
        changed = found.get("mtime") or found.get("LastModified") or found.get("created")
        return SimpleNamespace(st_size=found["size"], st_mtime=changed)

    def exists(self) -> bool:
        with suppress(FileNotFoundError):
            return bool(self.stat())
        return False

    def is_symlink(self) -> bool:
        return False

    def _entries(self) -> dict["StorePath", bool]:
        """What the folder holds, and whether each is a folder."""
        with suppress(FileNotFoundError), self._reached() as (store, inner):
            entries = store.ls(inner, detail=True)
            names = {entry["name"].rstrip("/"): entry["type"] == "directory" for entry in entries}
            names.pop(inner, None)
            return {self / posixpath.basename(name): kind for name, kind in names.items()}
        return {}

    def iterdir(self) -> Iterator["StorePath"]:
        return iter(self._entries())

    def glob(self, pattern: str) -> Iterator["StorePath"]:
        return (path for path in self._entries() if fnmatchcase(path.name, pattern))

    def rglob(self, pattern: str) -> Iterator["StorePath"]:
        """Only files."""
        for path, is_folder in self._entries().items():
            if is_folder:
                yield from path.rglob(pattern)
            elif fnmatchcase(path.name, pattern):
                yield path

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        if not self.url.startswith(_OBJECT_STORES):
            with self._reached() as (store, inner):
                store.makedirs(inner, exist_ok=True)

    def rmdir(self) -> None:
        """Empty folders are left: some stores would remove a folder with all that it holds."""

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(*[FileNotFoundError] * missing_ok), self._reached() as (store, inner):
            store.rm_file(inner)

    def open(self, mode: str) -> IO[bytes]:
        with self._reached() as (store, inner):
            # The size is asked for first, since xrootd would search other servers for a lost file.
            size = (
                {"size": store.info(inner)["size"], "block_size": 1 << 16} if mode == "rb" else {}
            )
            return store.open(inner, mode, **size)

    def read_bytes(self) -> bytes:
        with self.open("rb") as stream, self._reached():
            return stream.read()

    def write_bytes(self, content: bytes) -> None:
        with self._reached() as (store, inner), store.open(inner, "wb") as stream:
            stream.write(content)

    def replace(self, target: "StorePath") -> None:
        """Whatever happens meanwhile, `target` is whole or absent."""
        with self._reached() as (store, inner), target._reached() as (_, other):
            if self.url.startswith(_OBJECT_STORES):
                store.cp_file(inner, other)
                store.rm_file(inner)
            else:
                # Some servers refuse to rename over a file.
                target.unlink(missing_ok=True)
                store.mv(inner, other)

    def upload(self, source: Path) -> None:
        """Take a local file's content, whole or not at all. Its name serves as a temporary one."""
        if self.url.startswith(_OBJECT_STORES):
            with self._reached() as (store, inner):
                return store.put_file(str(source), inner)
        self.parent.mkdir()
        temporary = self.with_name(source.name)
        with source.open("rb") as given, temporary._reached(), temporary.open("wb") as stream:
            shutil.copyfileobj(given, stream, 8 << 20)
        return temporary.replace(self)
