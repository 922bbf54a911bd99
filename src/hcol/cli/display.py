"""Progress bars and tables in the terminal."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich import box, progress
from rich.console import Console
from rich.table import Table


class StageBars:
    """A bar for each stage. In a log, where nothing can be redrawn, a line as each one ends."""

    def __init__(self, bars: progress.Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, progress.TaskID] = {}

    def start(self, stage: str) -> Callable[[int, int], None]:
        task = self._tasks[stage] = self._bars.add_task(stage, total=None, note="")
        return lambda done, total: self._bars.update(
            task, completed=done, total=total, note=f"{done}/{total}"
        )

    def finish(self, stage: str, *, reused: bool) -> None:
        if reused:
            self.start(stage)
        task = self._tasks[stage]
        note = "up to date" if reused else "done"
        self._bars.update(task, completed=1, total=1, note=note)
        if self._bars.disable:
            took = "" if reused else f" in {self._bars.tasks[task].elapsed:.0f} s"
            print(f"{stage}: {note}{took}", file=sys.stderr)


@contextmanager
def stage_bars() -> Iterator[StageBars]:
    console = Console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description:<12}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}"),
        console=console,
        disable=not console.is_terminal,
        refresh_per_second=4,
    )
    with bars.live if console.is_terminal else nullcontext():
        yield StageBars(bars)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows of plain text, the first being the header."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, title in enumerate(rows[0]):
        table.add_column(title, justify="right" if index else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)
