"""Certified luminosity sections. coffea's `LumiMask` compiles for seconds in every process."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, TypeAdapter

from hcol.errors import InputError

_Number = Annotated[int, Field(ge=0, lt=2**32)]
_RUNS = TypeAdapter(list[tuple[_Number, list[tuple[_Number, _Number]]]])
#: A mask may leave out the first or last runs of its period, but never so many.
_OTHER_PERIOD = 1000


class LumiMask:
    """The `{"run": [[first, last], ...]}` of a certification file, whose `text` is given.

    >>> mask = LumiMask(Path("golden.json"), b'{"7": [[1, 2], [5, 5]]}')
    >>> mask.contains(np.array([7, 7, 7, 8]), np.array([2, 3, 5, 1]))
    array([ True, False,  True, False])
    """

    def __init__(self, path: Path, text: bytes) -> None:
        self.path = path
        try:
            # As pairs, so that a run that is listed twice keeps both its entries.
            runs = _RUNS.validate_python(json.loads(text, object_pairs_hook=list))
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is not a luminosity mask, nor JSON: {error}") from None
        except (ValueError, RecursionError):
            runs = []
        ranges = np.array(sorted((run, *span) for run, spans in runs for span in spans), np.uint64)
        if len(ranges) == 0 or (ranges[:, 1] > ranges[:, 2]).any():
            raise InputError(
                f"{path} is not a luminosity mask: it should be JSON that gives each run its "
                'certified sections, such as {"315267": [[1, 244]]}'
            )
        run, first, last = ranges.T
        self._runs = np.unique(run)
        self._starts = _key(run, first)
        self._reach = np.maximum.accumulate(_key(run, last))

    def contains(self, runs: np.ndarray, sections: np.ndarray) -> np.ndarray:
        keys = _key(runs, sections)
        begun = np.searchsorted(self._starts, keys, side="right")
        return (begun > 0) & (keys <= self._reach[begun - 1])

    def knows(self, runs: np.ndarray) -> np.ndarray:
        """Whether any section of each run is certified."""
        return np.isin(runs, self._runs)

    def check_period(self, runs: np.ndarray, source: str) -> None:
        """Refuse runs from another period altogether."""
        if len(runs) and (
            int(runs.min()) > int(self._runs[-1]) + _OTHER_PERIOD
            or int(runs.max()) < int(self._runs[0]) - _OTHER_PERIOD
        ):
            raise self.mismatch(f"{source} (run {runs[0]})")

    def mismatch(self, source: str) -> InputError:
        return InputError(
            f"{source} has no run in common with the luminosity mask {self.path} (runs "
            f"{self._runs[0]} to {self._runs[-1]}): set corrections.lumi_mask to its own period's"
        )


def _key(runs: np.ndarray, sections: np.ndarray) -> np.ndarray:
    return runs.astype(np.uint64) << np.uint64(32) | sections.astype(np.uint64)
