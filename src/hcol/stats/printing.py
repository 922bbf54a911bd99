"""How the results of `hcol.stats` carry their notes, and print in a few lines."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

#: The most notes, or rows of a table, that are printed.
MOST_SHOWN = 5


def short_repr(result: Any, **shown: object) -> str:
    """The result's class with the values `shown`, and under it the first of its notes."""
    values = ", ".join(f"{name}={_short(value)}" for name, value in shown.items())
    lines = [f"note: {note}" for note in result.notes[:MOST_SHOWN]]
    if (more := len(result.notes) - MOST_SHOWN) > 0:
        lines.append(f"and {more:,} more in .notes")
    return "\n".join([f"{type(result).__name__}({values})", *lines])


def _short(value: object) -> str:
    if isinstance(value, np.ndarray) and value.size > MOST_SHOWN:
        return f"<{value.size:,} values from {value.min():.4g} to {value.max():.4g}>"
    if isinstance(value, tuple | np.ndarray):
        return f"({', '.join(map(_short, value))})"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


class Noted:
    """Gives a tuple or a list `notes`. They are not among its items, so unpacking skips them."""

    #: Each rule that was applied to a bad bin, and whatever else a reader of the result must know.
    notes: Sequence[str] = ()

    def noting(self, notes: Iterable[str]) -> Self:
        self.notes = list(notes)
        return self

    def __repr__(self: Any) -> str:
        return short_repr(self, **self._asdict())
