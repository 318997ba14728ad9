"""Keeps bytes in unlinked temporary files, and gives the disk space back as they are released."""

from __future__ import annotations

import weakref

from rankpump._util.locks import Lock, is_held_here

_SEGMENTS = 16
"""A full backlog is spread over about this many files."""


class _Segment:
    """One file, closed when its last place is released.

    Reference counts would not do: without the GIL, an object is freed only when the thread that made it next runs.
    """

    def __init__(self, folder: str) -> None:
        import tempfile

        self.file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 - closed by its last place
        self.position = Lock()  # held from a seek to the end of its read or write
        self.used = 0
        # These have no lock, so that a release never waits for the disk. A store adds its hold and then looks at
        # the flag; a release sets the flag and then looks at the holds. So one of them sees the other.
        self.holds: set[object] = set()
        self.is_closing = False
        # For places that are dropped unread. Not at exit: the pumps that are closed then still read it.
        weakref.finalize(self, self.file.close).atexit = False


class Place:
    """Where some bytes lie. It keeps their file open until it is released."""

    __slots__ = ("_hold", "_offset", "_segment", "_size")

    def __init__(self, segment: _Segment, offset: int = 0, size: int = 0) -> None:
        self._segment, self._offset, self._size, self._hold = segment, offset, size, object()
        segment.holds.add(self._hold)

    def __len__(self) -> int:
        return self._size

    def fill(self, data: bytes) -> None:
        segment, rest = self._segment, memoryview(data)
        with segment.position:
            self._offset, self._size = segment.file.seek(segment.used), len(data)
            while rest:
                rest = rest[segment.file.write(rest) :]
            segment.used += len(data)

    def read(self) -> bytes:
        with self._segment.position:
            self._segment.file.seek(self._offset)
            data = self._segment.file.read(self._size)
        if len(data) != self._size:
            raise OSError("a temporary file was cut short")
        return data

    def take(self) -> bytes:
        try:
            return self.read()
        finally:
            self.release()

    def copy(self) -> Place:
        """The same bytes for another reader."""
        return Place(self._segment, self._offset, self._size)

    def release(self) -> None:
        segment = self._segment
        segment.holds.discard(self._hold)
        if not segment.holds:
            segment.is_closing = True
            if not segment.holds:
                segment.file.close()


class Spool:
    """Any thread may use it."""

    def __init__(self, folder: str, expected_size: int) -> None:
        self._folder = folder
        self._segment_size = min(max(expected_size // _SEGMENTS, 1 << 20), 1 << 30)
        self._newest: weakref.ref[_Segment] | None = None

    def store(self, data: bytes) -> Place:
        place = self._empty_place()
        try:
            place.fill(data)
        except BaseException:
            place.release()
            raise
        return place

    def _empty_place(self) -> Place:
        segment = self._newest() if self._newest else None
        # If we hold its position, this is a signal handler that has broken into a write.
        if segment and segment.used < self._segment_size and not is_held_here(segment.position):
            place = Place(segment)
            if not segment.is_closing:
                return place
            place.release()
        place = Place(segment := _Segment(self._folder))
        self._newest = weakref.ref(segment)
        return place
