"""Finding a nested branch by its whole path, or by its own name where no other has that name."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")


class ByPath(Mapping[str, T]):
    """Lists each branch once, under the shorter of its names, and answers to both.

    >>> branches = ByPath({"Muon/Muon.PT": 1, "first/time": 2, "last/time": 3})
    >>> list(branches), branches["Muon/Muon.PT"], "time" in branches
    (['Muon.PT', 'first/time', 'last/time'], 1, False)
    """

    def __init__(self, by_path: Mapping[str, T]) -> None:
        uses = Counter(map(_own_name, by_path))
        self._listed = {
            (_own_name(path) if uses[_own_name(path)] == 1 else path): value
            for path, value in by_path.items()
        }
        self._either = {**self._listed, **by_path}

    def __getitem__(self, name: str) -> T:
        return self._either[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)


def choices_for(name: str, names: Collection[str]) -> str:
    """The end of a message about a missing `name`, if several nested branches share that name."""
    paths = [path for path in names if _own_name(path) == name]
    return f": give its whole path, one of {', '.join(paths)}" if paths else ""


def _own_name(path: str) -> str:
    return path.rpartition("/")[2]
