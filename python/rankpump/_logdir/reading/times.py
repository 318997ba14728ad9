"""A place in one launcher's index of times. The index may grow, or be replaced by a shorter one, at any moment."""

import bisect
import contextlib
from collections.abc import Callable, Container, Iterator
from typing import BinaryIO

from rankpump._engine.interface import Cursor, IndexRun
from rankpump._model.time_index import ENTRY

Entry = tuple[int, int, int, int, int]
"""The tick since 1970, which of the run's launchers it is from, its place in that one's index, the log's number, and
the packed offset and length. Entries sort in the order in which they are shown."""


class Times:
    """Reads one index. It keeps no file open, since a run can have more nodes than a process can have files."""

    def __init__(self, open_index: Callable[[], BinaryIO], first_tick: int, launcher: int, block: int) -> None:
        """`block` is how many entries it reads at once."""
        self._open, self._first_tick, self._launcher, self._block = open_index, first_tick, launcher, block
        self._place = 0  # of the next entry
        self._in_play, self._played = b"", 0  # the block that `forward` is in, and how many of its entries are done
        self._previous = b""  # the entry before that place, which shows whether the index is still the same

    def last_tick(self) -> int | None:
        with contextlib.suppress(OSError), self._open() as file:
            if count := _count(file):
                return self._tick_at(file, count - 1)
        return None

    def seek(self, tick: int) -> None:
        """Moves to the first entry that is not before this tick."""
        with contextlib.suppress(OSError), self._open() as file:
            self._seek(file, tick)

    def forward(self, known_logs: Container[int] | None = None) -> Iterator[Entry]:
        """Yields entries until about the present end, or until one whose log is not known yet.

        After the index has been replaced, the entries of one tick may come again.
        """
        first, launcher, last = self._first_tick, self._launcher, self.last_tick() or 0
        while (block := self._next_block()) and first + ENTRY.unpack_from(block)[0] <= last:
            if known_logs is not None:
                unknown = (n for n, entry in enumerate(ENTRY.iter_unpack(block)) if entry[1] not in known_logs)
                block = block[: next(unknown, len(block)) * ENTRY.size]
            if not block:
                return
            start, self._place, self._previous = (
                self._place,
                self._place + len(block) // ENTRY.size,
                block[-ENTRY.size :],
            )
            self._in_play, self._played = block, 0
            while (at := self._played) * ENTRY.size < len(block):
                self._played += 1
                tick, log, packed = ENTRY.unpack_from(block, at * ENTRY.size)
                yield first + tick, launcher, start + at, log, packed

    def play_on(self, play: Callable[[IndexRun], int], stop_tick: int, cursors: dict[int, Cursor | None]) -> None:
        """Offers `play` the entries that `forward` would yield next, and makes that skip those which it has played."""
        self._played += play(IndexRun(self._in_play, self._played * ENTRY.size, self._first_tick, stop_tick, cursors))

    def backward(self, last_tick: int) -> Iterator[Entry]:
        """Yields entries backwards, from the last that is not after this tick. It does not move the place."""
        end: int | None = None
        following = b""  # the entry at `end`
        while end != 0:
            try:
                with self._open() as file:
                    if end is None or _read(file, end, 1) != following:
                        end = self._find(file, last_tick + 1 if end is None else last_tick)
                    start = max(0, end - self._block)
                    block = _read(file, start, end - start)
            except OSError:
                return
            for place, (tick, log, packed) in reversed(list(enumerate(ENTRY.iter_unpack(block), start))):
                yield (last_tick := self._first_tick + tick), self._launcher, place, log, packed
            end, following = start, block[: ENTRY.size]

    def _next_block(self) -> bytes:
        with contextlib.suppress(OSError), self._open() as file:
            if self._previous and _read(file, self._place - 1, 1) != self._previous:
                self._seek(file, self._first_tick + ENTRY.unpack(self._previous)[0])
            return _read(file, self._place, self._block)
        return b""

    def _seek(self, file: BinaryIO, tick: int) -> None:
        self._place = self._find(file, tick)
        self._previous = _read(file, self._place - 1, 1) if self._place else b""

    def _find(self, file: BinaryIO, tick: int) -> int:
        return bisect.bisect_left(range(_count(file)), tick, key=lambda place: self._tick_at(file, place))

    def _tick_at(self, file: BinaryIO, place: int) -> int:
        return self._first_tick + int.from_bytes(_read(file, place, 1)[:4], "little")


def _count(file: BinaryIO) -> int:
    return file.seek(0, 2) // ENTRY.size


def _read(file: BinaryIO, place: int, count: int) -> bytes:
    """Reads so many entries. A last one that was cut short is left out."""
    file.seek(place * ENTRY.size)
    data = file.read(count * ENTRY.size)
    return data[: len(data) - len(data) % ENTRY.size]
