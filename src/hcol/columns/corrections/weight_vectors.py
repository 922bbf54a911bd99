"""One entry of a branch of lists, read only where it is certain what that entry means."""

import re
from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.buffers import to_host
from hcol.errors import InputError

#: NanoAOD's lists with these lengths have a known set of entries, and with any other do not.
_USUAL_LENGTHS = {"LHEScaleWeight": 9, "PSWeight": 4}
_BY_POSITION = re.compile(r"(.+)\[([0-9]{1,9})(?: of ([0-9]{1,9}))?\]")
_BY_FACTORS = re.compile(r"(.+)\[([^\[\]]+=[^\[\]]+)\]")
_FACTOR = re.compile(r"([A-Za-z]\w*)\s*=\s*\"?([0-9]*\.?[0-9]+(?:[eEdD][-+]?[0-9]+)?)")
_TITLE_ENTRY = re.compile(r"\[([0-9]+)\] is ([^\[]*)")
# Other spellings in NanoAOD's titles.
_SYNONYMS = {"renscfact": "mur", "facscfact": "muf"}


class ListEntry(NamedTuple):
    """`PSWeight[FSR=2]`, `PSWeight[3]`, or `LHEScaleWeight[7 of 8]` for a list of 8."""

    text: str
    branch: str
    position: int | None = None
    length: int | None = None
    factors: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None if `text` names a whole branch."""
        if match := _BY_POSITION.fullmatch(text):
            return cls(text, match[1], int(match[2]), int(match[3]) if match[3] else None)
        if match := _BY_FACTORS.fullmatch(text):
            if not _FACTOR.search(match[2]) or _FACTOR.sub("", match[2]).strip(' ,"'):
                raise InputError(f"{text} should give factors, as in LHEScaleWeight[muR=2 muF=0.5]")
            return cls(text, match[1], factors=_meaning(match[2]))
        return None

    def values(self, branches: Branches) -> np.ndarray:
        """This entry of each event."""
        offsets, values = map(to_host, branches.jagged(self.branch))
        lengths = np.diff(offsets)
        position, length = self._place(branches)
        if length and (lengths != length).any():
            found = int(lengths[lengths != length][0])
            remedy = "leave out the files or the variation"
            if position < found:
                remedy = (
                    "check their order, and if every event has that many, give the position and "
                    f"the length, as in {self.branch}[{position} of {found}]"
                )
            raise InputError(
                f"{branches.origin.path}: {self.text} is an entry of a list of {length}, but some "
                f"events' {self.branch} has {found}, so its meaning is uncertain: {remedy}"
            )
        if (position >= lengths).any():
            raise InputError(
                f"{branches.origin.path}: {self.text} is past the end of some events' {self.branch}"
            )
        return values[offsets[:-1] + position]

    def conventions(self, first_events: Branches) -> dict[str, str]:
        """What a position stands for in this file, on which all files must agree."""
        if self.position is None or _is_of_objects(self.branch, first_events.names):
            return {}
        found = {}
        lengths = np.unique(np.diff(to_host(first_events.jagged(self.branch).offsets)))
        if len(lengths := lengths[lengths > 0]) == 1:
            found[f"the length of {self.branch}, and so on {self.text}"] = f"{lengths[0]} entries"
        if meaning := _meanings(first_events.title(self.branch)).get(self.position):
            remedy = "name an entry by its factors, as in PSWeight[FSR=2]"
            found[f"what {self.text} is ({remedy})"] = meaning
        return found

    def _place(self, branches: Branches) -> tuple[int, int | None]:
        """The entry's position in this file, and the length that its list must have."""
        if self.position is not None:
            length = self.length or _USUAL_LENGTHS.get(self.branch)
            return self.position, length or fixed_length(branches, self.branch)
        meanings = _meanings(title := branches.title(self.branch))
        positions = [position for position in meanings if meanings[position] == self.factors]
        if len(positions) != 1:
            raise InputError(
                f"{branches.origin.path}: the title of {self.branch} does not say which entry is "
                f"{self.text}, so give a position instead, under weight_variations. It reads "
                f"{title.strip()!r}"
            )
        return positions[0], len(meanings)


def fixed_length(branches: Branches, name: str) -> int:
    """The length that all of a file's lists must have if they are weights, and otherwise 0."""
    is_weights = re.search("weight|wgt", name, re.IGNORECASE)
    return (
        branches.first_length(name)
        if is_weights and not _is_of_objects(name, branches.names)
        else 0
    )


def _meanings(title: str) -> dict[int, str]:
    """By position, from a title such as `[0] is ISR=0.5 FSR=1; [1] is ISR=1 FSR=0.5`."""
    entries = _TITLE_ENTRY.findall(title)
    return {int(position): _meaning(words) for position, words in entries if "=" in words}


def _meaning(words: str) -> str:
    """The factors other than 1, in one order and spelling.

    >>> _meaning('MUR="2.0" MUF="1.0"'), _meaning("muR=0.20000E+01")
    ('mur=2', 'mur=2')
    """
    factors = {
        _SYNONYMS.get(name, name): float(number.replace("d", "e"))
        for name, number in _FACTOR.findall(words.lower())
    }
    # POWHEG's titles add its damping scale to the two factors.
    factors.pop("hdamp", None)
    varied = [f"{name}={factors[name]:g}" for name in sorted(factors) if factors[name] != 1]
    return " ".join(varied) or "nominal"


def _is_of_objects(branch: str, names: Collection[str]) -> bool:
    """Whether it has an entry for each object, so that `[0]` is the first whatever their number."""
    return f"{branch.partition('_')[0]}_pt" in names or f"{branch.partition('.')[0]}.PT" in names
