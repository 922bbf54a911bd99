"""The notes that every result carries."""

from collections.abc import Iterable, Sequence
from typing import Self


class Noted:
    """Gives a tuple or a list `notes`. They are not among its items, so unpacking skips them."""

    #: Each rule that was applied to a bad bin, and whatever else a reader of the result must know.
    notes: Sequence[str] = ()

    def noting(self, notes: Iterable[str]) -> Self:
        self.notes = list(notes)
        return self

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *(f"note: {note}" for note in self.notes)])
