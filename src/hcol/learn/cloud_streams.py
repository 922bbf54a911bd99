"""Particle clouds streamed from Parquet skims, one class at a time, in bounded memory."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hcol.errors import InputError
from hcol.files import at_hand
from hcol.kernels.hashing import uniform
from hcol.learn.cloud_settings import CloudTraining
from hcol.learn.inputs import Clouds

__all__ = ["is_test_event"]

#: From a batch of rows to `Clouds`, or to the arguments of `Clouds.of`.
MakeInputs = Callable[[pa.RecordBatch], Clouds | tuple[Any, ...]]

HASH_COLUMN = "event_hash"
_SPLIT_SALT = 0x5B117
_ROWS_PER_READ = 2048


def is_test_event(event_hash: np.ndarray, settings: CloudTraining) -> np.ndarray:
    """Which events a training never sees, whatever its seed and its caps.

    Args:
        event_hash: The `event_hash` column of a skim.
        settings: Those of the training. Only `test_fraction` matters.

    Returns:
        Whether each event is a test event.

    >>> hashes = np.arange(100_000, dtype=np.uint64)
    >>> print(is_test_event(hashes, CloudTraining(test_fraction=0.4)).mean().round(1))
    0.4
    """
    return uniform(event_hash, _SPLIT_SALT) < settings.test_fraction


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(at_hand(path), buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read the skim {path}: {error}") from error


@dataclass(frozen=True)
class _RowGroup:
    path: Path
    index: int
    selected: int


class ClassEvents:
    """The events of `files` whose draw from their hash is among the `cap` lowest in `interval`.

    So the choice does not depend on how events lie in files, and a larger cap only adds events.
    """

    def __init__(
        self,
        files: Sequence[Path],
        interval: tuple[float, float],
        cap: int | None,
        make_inputs: MakeInputs,
        columns: Sequence[str] | None,
    ) -> None:
        self._files, self._make_inputs = files, make_inputs
        self._columns = None if columns is None else list(dict.fromkeys([*columns, HASH_COLUMN]))
        self._low, self._high = interval
        if cap is not None:
            self._apply(cap)
        digest, self._groups = hashlib.sha256(), []
        for path, index, draws in self._draws():
            digest.update(draws.data)
            if len(draws):
                self._groups.append(_RowGroup(path, index, len(draws)))
        self.size = sum(group.selected for group in self._groups)
        #: Identifies the events and their order.
        self.digest = digest.hexdigest()

    def _apply(self, cap: int) -> None:
        lowest = np.empty(0)
        for _, _, draws in self._draws():
            lowest = np.concatenate([lowest, draws])
            if len(lowest) > cap:
                lowest = np.partition(lowest, cap)
                self._high, lowest = lowest[cap], lowest[:cap]

    def _choose(self, hashes: Any) -> tuple[np.ndarray, np.ndarray]:
        draws = uniform(hashes.to_numpy(), _SPLIT_SALT)
        return draws, (self._low <= draws) & (draws < self._high)

    def _draws(self) -> Iterator[tuple[Path, int, np.ndarray]]:
        for path in self._files:
            with _opened(path) as file:
                schema = file.schema_arrow
                if missing := set(self._columns or [HASH_COLUMN]) - set(schema.names):
                    raise InputError(f"{path} lacks the columns {', '.join(sorted(missing))}")
                for index in range(file.num_row_groups):
                    hashes = file.read_row_group(index, [HASH_COLUMN], use_threads=False)[0]
                    if hashes.null_count or not pa.types.is_integer(hashes.type):
                        raise InputError(f"{path}: {HASH_COLUMN} must be an integer in every row")
                    draws, chosen = self._choose(hashes)
                    yield path, index, draws[chosen]

    def _read(self, group: _RowGroup) -> Iterator[Clouds]:
        for rows in self._rows(group):
            made = self._make_inputs(rows)
            clouds = made if isinstance(made, Clouds) else Clouds.of(*made)
            if len(clouds) != len(rows):
                raise InputError(
                    f"{group.path}: {len(rows)} rows became {len(clouds)} events; make one event "
                    "of each row, and select events when skimming"
                )
            yield clouds

    def _rows(self, group: _RowGroup) -> Iterator[pa.RecordBatch]:
        """Apart from `_read`, so that an error of `make_inputs` is not blamed on the file."""
        with _opened(group.path) as file:
            for batch in file.iter_batches(_ROWS_PER_READ, [group.index], self._columns, False):
                if (chosen := self._choose(batch[HASH_COLUMN])[1]).any():
                    yield batch.filter(chosen)

    def once(self) -> Iterator[Clouds]:
        for group in self._groups:
            yield from self._read(group)

    @cached_property
    def in_memory(self) -> Clouds:
        return Clouds.concatenate(list(self.once()))

    def draws(self, size: int, seed: Sequence[int], first: int) -> Iterator[Clouds]:
        """Endless draws of `size` events, from draw number `first`. None is missed in a pass."""
        pending: list[Clouds] = []
        needed = size
        for piece in self._passes(seed, first * size, keep=self.size <= 2 * size):
            while len(piece) >= needed:
                pending.append(piece.take(np.arange(needed)))
                piece, needed = piece.take(np.arange(needed, len(piece))), size
                yield _drain(pending)
            pending.append(piece)
            needed -= len(piece)

    def _passes(self, seed: Sequence[int], skip: int, keep: bool) -> Iterator[Clouds]:
        done, skip = divmod(skip, self.size)
        for number in count(done):
            rng = np.random.default_rng([*seed, number])
            if keep:
                yield self.in_memory.take(rng.permutation(self.size)[skip:])
                skip = 0
                continue
            for group in (self._groups[index] for index in rng.permutation(len(self._groups))):
                if skip >= group.selected:
                    skip -= group.selected
                    continue
                for piece in self._read(group):
                    yield piece.take(np.arange(skip, len(piece))) if skip else piece
                    skip = max(skip - len(piece), 0)


def _drain(pieces: list[Clouds]) -> Clouds:
    """Empties the list, so that a paused stream does not hold the events that it gave."""
    joined = Clouds.concatenate(pieces)
    pieces.clear()
    return joined
