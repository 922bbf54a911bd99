"""Which workers have a file or a chunk in their column caches, so that its task may go to them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from hcol.columns.io.cache_store import ColumnCache, Store
from hcol.columns.io.cached_sources import Holding, group_of, holdings

if TYPE_CHECKING:
    from distributed import Client


class Placement:
    """What the workers held when a run began. An empty answer leaves the choice to Dask."""

    def __init__(self, client: "Client", cache: ColumnCache, paths: Iterable[str]) -> None:
        self._groups = {path: group_of(path) for path in paths}
        # A worker that cannot answer will say why when it is given a task.
        answers = client.run(_held, cache, set(self._groups.values()), on_error="ignore")
        # Workers that share a disk give the same answer, which is then looked through once.
        self._holders: dict[str, dict[Holding, list[str]]] = defaultdict(dict)
        for worker, held in sorted(answers.items()):
            for group, holding in held.items():
                self._holders[group].setdefault(holding, []).append(worker)
        self._workers = len(answers)
        #: Whether so many hold something that waiting for them beats reading the files again.
        self.is_spread = 2 * sum(map(bool, answers.values())) >= len(answers) > 0

    def of_check(self, path: str) -> tuple[str, ...]:
        holders = self._holders[self._groups[path]].items()
        return self._choice([w for held, workers in holders if held.is_checked for w in workers])

    def of_chunk(self, path: str, start: int, stop: int) -> tuple[str, ...]:
        """Those that have the most of these entries, counted in every branch."""
        amounts = Counter[str]()
        for held, workers in self._holders[self._groups[path]].items():
            amount = sum(n * max(min(stop, end) - max(start, at), 0) for at, end, n in held.spans)
            amounts.update(dict.fromkeys(workers, amount))
        most = max(amounts.values(), default=0)
        return self._choice([worker for worker in amounts if amounts[worker] == most > 0])

    def _choice(self, workers: list[str]) -> tuple[str, ...]:
        return () if len(workers) == self._workers else tuple(workers)


def _held(cache: ColumnCache, groups: Collection[str]) -> dict[str, Holding]:
    return holdings(Store(cache), groups)
