"""Other generators' text files: LHE for `pythia` to shower, and finished events in HepMC 2 or 3.

Their parsers take a damaged event for the end of the file, so the events are counted first.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from hcol.errors import InputError, import_extra
from hcol.files import at_hand
from hcol.kernels.offsets import offsets_of
from hcol.simulate.truth import Truth


class TextFormat(NamedTuple):
    name: str
    #: What the first line of an event starts with.
    event: tuple[bytes, ...]
    #: What the line that closes the file contains.
    end: bytes


LHE = TextFormat("LHE", (b"<event>", b"<event "), b"</LesHouchesEvents>")
HEPMC = TextFormat("HepMC", (b"E ",), b"END_EVENT_LISTING")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def open_events(path: Path) -> IO[bytes]:
    path = at_hand(path)
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")  # type: ignore[return-value]


def count_events(path: Path, text_format: TextFormat) -> int:
    """The events in a complete file."""
    events, closed = 0, False
    with reading(path), open_events(path) as lines:
        for line in lines:
            if line.lstrip().startswith(text_format.event):
                events, closed = events + 1, False
            elif text_format.end in line:
                closed = True
    if not closed:
        raise InputError(
            f"{path} is truncated, or is not {text_format.name}: "
            f"it does not end with {text_format.end.decode()}"
        )
    if not events:
        raise InputError(f"{path} holds no events")
    return events


def check_all_read(path: Path, read: int, held: int) -> None:
    if read != held:
        raise InputError(f"{path} is damaged: only {read:,} of its {held:,} events can be read")


_FINAL, _BEAM = 1, 4


class HepMCSource:
    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._pyhepmc = import_extra("pyhepmc", "sim")
        self._path = path
        self._held, self._read = count_events(path, HEPMC), 0
        self._cross_section: tuple[float, float] | None = None
        with reading(path):
            stream = cleanup.enter_context(open_events(path))
            self._events = iter(cleanup.enter_context(self._pyhepmc.open(stream)))

    def take(self, events: int) -> Truth | None:
        """The next events, at most so many; None once a file has ended."""
        events = min(events, self._held - self._read)
        if events == 0:
            return None
        converted = [self._convert(event) for event in islice(self._events, events)]
        self._read += len(converted)
        if len(converted) < events:
            check_all_read(self._path, self._read, self._held)
        columns = [np.concatenate(column) for column in zip(*converted, strict=True)]
        return Truth(offsets_of(np.array([len(event[1]) for event in converted])), *columns)

    def cross_section(self) -> tuple[float, float] | None:
        """Generators write their running estimate with each event, so the last is the best."""
        return self._cross_section

    def _convert(self, event: Any) -> list[np.ndarray]:
        """The columns of `Truth` for one event."""
        units = self._pyhepmc.Units
        event.set_units(units.GEV, units.MM)
        if (stated := event.cross_section) is not None:
            self._cross_section = stated.xsec(), stated.xsec_err()
        particles, vertices = event.numpy.particles, event.numpy.vertices
        status = particles.status
        # Particles are numbered 1, 2, ... and vertices -1, -2, ...; a link runs forward in time.
        data = self._pyhepmc.GenEventData()
        event.write_data(data)
        before, after = np.asarray(data.links1), np.asarray(data.links2)
        born_at, ends_at = np.zeros((2, len(status)), np.int64)
        born_at[after[before < 0] - 1] = -before[before < 0]
        ends_at[before[before > 0] - 1] = -after[before > 0]
        places = np.pad([vertices.x, vertices.y, vertices.z], [(0, 0), (1, 0)])
        collision = places[:, ends_at[status == _BEAM].max(initial=0), None]
        return [
            np.array(event.weights[:1] or [1.0]),
            particles.pid,
            status == _FINAL,
            *(particles.px, particles.py, particles.pz, particles.e),
            *np.where(born_at > 0, places[:, born_at] - collision, 0),
        ]
