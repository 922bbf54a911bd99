"""The notes that every result carries."""

from collections.abc import Iterable, Sequence
from typing import Self


class Noted:
    """Gives a tuple or a list `notes`, which are not among its items, so it unpacks as before."""

    #: Each rule that was applied to a bad bin, and whatever else a reader of the result must know.
    notes: Sequence[str] = ()

    def noting(self, notes: Iterable[str]) -> Self:
        self.notes = list(notes)
        return self

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *(f"note: {note}" for note in self.notes)])
