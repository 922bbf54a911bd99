"""The user's own modules, packed for workers that cannot import them."""

import io
import os
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

#: A package travels with its other files, such as tables of corrections, if each is below this.
MOST_DATA_BYTES = 1 << 20
#: Beyond this in all, only its Python files do: its folder then holds more than the package.
MOST_PACKAGE_BYTES = 32 << 20


def packed_modules(names: Iterable[str]) -> dict[str, bytes]:
    """A zip archive for each top-level package or module among these."""
    by_top: dict[str, list[str]] = {}
    for name in sorted(names):
        by_top.setdefault(name.partition(".")[0], []).append(name)
    return {top: _zipped(dict(_files(top, members))) for top, members in by_top.items()}


def _files(top: str, members: list[str]) -> Iterator[tuple[str, Path]]:
    spec = getattr(sys.modules.get(top), "__spec__", None) or find_spec(top)
    if spec is None:
        return
    if not spec.submodule_search_locations:
        yield from ((file.name, file) for file in [Path(spec.origin or "")] if file.is_file())
        return
    for root in map(Path, spec.submodule_search_locations):
        found = list(_package_files(root)) if spec.origin else []
        if sum(file.stat().st_size for file in found) > MOST_PACKAGE_BYTES:
            found = [file for file in found if file.suffix == ".py"]
        # A folder with no `__init__.py` may be anything, so only what is imported is taken.
        stems = (root.joinpath(*member.split(".")[1:]) for member in members)
        found += [f for s in stems for f in (Path(f"{s}.py"), s / "__init__.py") if f.is_file()]
        yield from ((os.path.relpath(file, root.parent), file) for file in found)


def _package_files(root: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if not name.startswith((".", "__pycache__"))]
        files = (Path(folder, name) for name in names if not name.startswith("."))
        for file in filter(Path.is_file, files):
            if file.suffix == ".py" or file.stat().st_size < MOST_DATA_BYTES:
                yield file


def _zipped(files: dict[str, Path]) -> bytes:
    """The same bytes for the same contents, whatever their times."""
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name in sorted(files):
            if os.access(files[name], os.R_OK):
                archive.writestr(zipfile.ZipInfo(name), files[name].read_bytes())
    return stream.getvalue()


def _by_value() -> Callable[[dict[str, bytes], str], None]:
    """A function defined in here travels whole, so it runs on a worker that cannot import hcol."""

    def install(modules: dict[str, bytes], own_folder: str) -> None:
        """What the worker can import by itself is left alone. An earlier run's copy is replaced."""
        import hashlib
        import importlib
        import importlib.util

        home = os.path.join(own_folder, "hcol-modules", "")  # noqa: PTH118
        for top, content in modules.items():
            place = f"{home}{top}-{hashlib.sha256(content).hexdigest()[:16]}"
            earlier = [entry for entry in sys.path if entry.startswith(f"{home}{top}-")]
            is_own = not earlier and (top in sys.modules or importlib.util.find_spec(top))
            if is_own or earlier == [place]:
                continue
            zipfile.ZipFile(io.BytesIO(content)).extractall(place)
            sys.path[:] = [*(entry for entry in sys.path if entry not in earlier), place]
            importlib.invalidate_caches()
            if earlier:
                # Any other copy may hold names that it took from this one.
                tops = {entry[len(home) : -17] for entry in sys.path if entry.startswith(home)}
                for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
                    del sys.modules[name]

    return install


INSTALL = _by_value()
