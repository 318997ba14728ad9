"""A log folder's index of times. Both engines write it: the Rust one in src/workers/index.rs."""

import struct

ENTRY = struct.Struct("<IIQ")
"""The tick of a read, the number of its log, and `offset << LENGTH_BITS | length`. A length of 0 marks its end."""
TICKS_PER_SECOND = 100
LENGTH_BITS = 20
LONGEST_ENTRY = (1 << LENGTH_BITS) - 1
_LAST_TICK = (1 << 32) - 1
_NUDGE = 1e-6  # or a time such as 0.31, which a float cannot hold, would be shown as .309


def time_of(tick: int) -> float:
    return tick / TICKS_PER_SECOND + _NUDGE


class IndexEntries:
    """Entries that wait to be written. Ticks never fall, even if the clock does, so a reader can search."""

    def __init__(self, start: float) -> None:
        self._start, self._tick = start, 0
        self.unwritten = bytearray()

    def add(self, when: float, log: int, offset: int, length: int) -> None:
        if (tick := int((when - self._start) * TICKS_PER_SECOND)) > self._tick:
            self._tick = min(tick, _LAST_TICK)
        while length > LONGEST_ENTRY:
            self.unwritten += ENTRY.pack(self._tick, log, offset << LENGTH_BITS | LONGEST_ENTRY)
            offset, length = offset + LONGEST_ENTRY, length - LONGEST_ENTRY
        self.unwritten += ENTRY.pack(self._tick, log, offset << LENGTH_BITS | length)

    def drop_torn_entry(self) -> None:
        """Drops the rest of an entry whose start went into an earlier file."""
        del self.unwritten[: len(self.unwritten) % ENTRY.size]
