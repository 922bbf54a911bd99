"""What a run shows: its progress while it works, and a short table when it is done."""

import html
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from hcol.engine.account import Account

_REDRAW_SECONDS = 0.2
_ROWS_SHOWN = 20


class ProgressLine:
    """One line that is written over, in a terminal and in a notebook alike."""

    def __init__(self, events: int) -> None:
        self._events, self._start, self._drawn = events, time.monotonic(), -_REDRAW_SECONDS

    def __call__(self, done: int, total: int) -> None:
        elapsed = time.monotonic() - self._start
        if done == total or elapsed - self._drawn >= _REDRAW_SECONDS:
            self._drawn, events = elapsed, self._events * done / max(total, 1)
            line = f"{done:,} of {total:,} chunks, {events / max(elapsed, 1e-9):,.0f} events/s"
            print(f"\r{line:<60}", end="\n" * (done == total), file=sys.stderr, flush=True)


def account_rows(account: Account) -> list[list[str]]:
    """A row for each dataset, the first being the header."""
    rows = [
        [
            name + " (partial)" * dataset.is_partial,
            f"{len(dataset.files):,}",
            f"{len(dataset.failed_files):,}",
            f"{dataset.events_read:,}",
            f"{sum(file.chunks for file in dataset.files):,}",
            f"{sum(file.chunks_reused for file in dataset.files):,}",
        ]
        for name, dataset in account.datasets.items()
    ]
    if len(rows) > _ROWS_SHOWN:
        rows[_ROWS_SHOWN:] = [[f"and {len(rows) - _ROWS_SHOWN:,} more", *[""] * 5]]
    return [["Dataset", "Files", "Lost", "Events", "Chunks", "Reused"], *rows]


def outline(output: Any) -> str:
    """What kind of thing an output is, in a few words."""
    if isinstance(output, Mapping):
        keys = ", ".join(str(key) for key, _ in zip(output, range(6), strict=False))
        return f"{type(output).__name__} of {keys}{', ...' * (len(output) > 6)}"[:200]
    return repr(output) if isinstance(output, int | float) else type(output).__name__


def as_text(rows: Sequence[Sequence[str]], lines: Sequence[str]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join([*table, *lines])


def as_html(rows: Sequence[Sequence[str]], lines: Sequence[str]) -> str:
    def tagged(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    body = "".join(f"<tr>{tagged('td' if at else 'th', row)}</tr>" for at, row in enumerate(rows))
    return f"<table>{body}</table>{tagged('p', lines)}"
