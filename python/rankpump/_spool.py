"""Keeps bytes in unlinked temporary files, and gives the disk space back as they are released."""

from __future__ import annotations

import weakref

from rankpump._locks import Lock

_SEGMENTS = 16
"""A full backlog is spread over about this many files."""


class _Segment:
    """One file, closed when its last place is released.

    Reference counts would not do: without the GIL, an object is freed only when the thread that made it next runs.
    """

    def __init__(self, folder: str) -> None:
        import tempfile

        self.file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 - closed by its last place
        self.lock = Lock()
        self.used = self.places = 0
        # For places that are dropped unread. Not at exit: the pumps that are closed then still read it.
        weakref.finalize(self, self.file.close).atexit = False


class Place:
    """Where some bytes lie. Make it with its segment's lock."""

    __slots__ = ("_is_released", "_offset", "_segment", "_size")

    def __init__(self, segment: _Segment, offset: int, size: int) -> None:
        self._segment, self._offset, self._size, self._is_released = segment, offset, size, False
        segment.places += 1

    def __len__(self) -> int:
        return self._size

    def read(self) -> bytes:
        with self._segment.lock:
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
        with self._segment.lock:
            return Place(self._segment, self._offset, self._size)

    def release(self) -> None:
        with self._segment.lock:
            if not self._is_released:
                self._is_released = True
                self._segment.places -= 1
            if not self._segment.places:
                self._segment.file.close()


class Spool:
    """One thread stores at a time; any may read."""

    def __init__(self, folder: str, expected_size: int) -> None:
        self._folder = folder
        self._segment_size = min(max(expected_size // _SEGMENTS, 1 << 20), 1 << 30)
        self._newest: weakref.ref[_Segment] | None = None

    def store(self, data: bytes) -> Place:
        segment = self._newest() if self._newest else None
        if segment:
            with segment.lock:
                if segment.places and segment.used < self._segment_size:
                    return _append(segment, data)
        segment = _Segment(self._folder)
        self._newest = weakref.ref(segment)
        return _append(segment, data)


def _append(segment: _Segment, data: bytes) -> Place:
    with segment.lock:
        segment.file.seek(segment.used)
        rest = memoryview(data)
        while rest:
            rest = rest[segment.file.write(rest) :]
        segment.used += len(data)
        return Place(segment, segment.used - len(data), len(data))
