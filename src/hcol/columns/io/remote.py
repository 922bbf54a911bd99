"""A file whose bytes come over a network, where each request costs a round trip.

Readers say which ranges they will want, and those are fetched together and in the background.
"""

import io
import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

Range = tuple[int, int]
#: Ranges this close are fetched as one, with the bytes between them, up to the second size.
_GAP_BYTES, _MERGED_BYTES = 1 << 15, 1 << 23
#: What describes a ROOT or Parquet file is mostly at its two ends, which are fetched on opening.
_HEAD_BYTES, _TAIL_BYTES = 1 << 16, 1 << 20
#: How many chunks, or files, are fetched before their turn.
AHEAD = 4


class _Request(NamedTuple):
    starts: list[int]
    stops: list[int]
    pieces: "Future[list[bytes]]"

    def place_of(self, start: int, stop: int) -> int | None:
        place = bisect_right(self.starts, start) - 1
        return place if place >= 0 and stop <= self.stops[place] else None


class RemoteFile(io.RawIOBase):
    """`stamp` starts with the size. `fetch` gives the bytes of several ranges, on any thread."""

    def __init__(self, stamp: tuple, fetch: Callable[[Sequence[Range]], list[bytes]]) -> None:
        size = self.size = stamp[0]
        self.stamp, self._fetch, self._position = stamp, fetch, 0
        self._threads = ThreadPoolExecutor(AHEAD + 2, "hcol-fetching")
        self._ahead: deque[_Request] = deque(maxlen=AHEAD + 1)
        self._held: list[_Request] = []
        self._held.append(self._request([(0, _HEAD_BYTES), (max(size - _TAIL_BYTES, 0), size)]))

    def expect(self, ranges: Iterable[Range]) -> None:
        """Start to fetch what a chunk will need."""
        if (request := self._request(ranges)).starts:
            self._ahead.append(request)

    def need(self, ranges: Iterable[Range]) -> None:
        """Fetch together whichever of these are not on their way, since they are read next."""
        self._held[1:] = [self._request(ranges)]

    def _request(self, ranges: Iterable[Range]) -> _Request:
        starts, stops = list[int](), list[int]()
        for start, stop in sorted((start, min(stop, self.size)) for start, stop in ranges):
            if start >= stop or self._holder(start, stop):
                continue
            if stops and start <= stops[-1] + _GAP_BYTES and stop <= starts[-1] + _MERGED_BYTES:
                stops[-1] = max(stops[-1], stop)
            else:
                starts.append(start)
                stops.append(stop)
        merged = list(zip(starts, stops, strict=True))
        return _Request(
            starts, stops, self._threads.submit(self._fetch, merged) if merged else Future()
        )

    def _holder(self, start: int, stop: int) -> _Request | None:
        requests = (*self._held, *self._ahead)
        return next((each for each in requests if each.place_of(start, stop) is not None), None)

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self.size if size is None or size < 0 else min(start + size, self.size)
        if start >= stop:
            return b""
        request = self._holder(start, stop) or self._request([(start, stop)])
        place = request.place_of(start, stop) or 0
        piece, first = request.pieces.result()[place], request.starts[place]
        if len(piece) > (wanted := request.stops[place] - first):
            raise ValueError("its server does not take requests for a range of bytes")
        if len(piece) < wanted:
            raise OSError(f"its server sent {len(piece):,} of {wanted:,} bytes")
        self._position = stop
        return piece[start - first : stop - first]

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    seekable = readable

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._held.clear()
        self._ahead.clear()
        super().close()
