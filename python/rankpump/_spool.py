"""Keeps bytes in unlinked temporary files, and gives the disk space back as they are let go."""

from __future__ import annotations

import threading
import weakref

_SEGMENTS = 16
"""A full backlog is spread over about this many files, each closed once nothing refers to it."""


class _Segment:
    def __init__(self, folder: str) -> None:
        import tempfile

        self.file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 - closed by the finalizer
        self.lock = threading.Lock()
        self.used = 0
        # Not at exit: the pumps that are closed then still read it.
        weakref.finalize(self, self.file.close).atexit = False


class Place:
    """Where some bytes lie."""

    __slots__ = ("_offset", "_segment", "_size")

    def __init__(self, segment: _Segment, offset: int, size: int) -> None:
        self._segment, self._offset, self._size = segment, offset, size

    def __len__(self) -> int:
        return self._size

    def read(self) -> bytes:
        with self._segment.lock:
            self._segment.file.seek(self._offset)
            data = self._segment.file.read(self._size)
        if len(data) != self._size:
            raise OSError("a temporary file was cut short")
        return data


class Spool:
    """One thread stores; any may read."""

    def __init__(self, folder: str, expected_size: int) -> None:
        self._folder = folder
        self._segment_size = min(max(expected_size // _SEGMENTS, 1 << 20), 1 << 30)
        self._newest: weakref.ref[_Segment] | None = None

    def store(self, data: bytes) -> Place:
        segment = self._newest() if self._newest else None
        if segment is None or segment.used >= self._segment_size:
            segment = _Segment(self._folder)
            self._newest = weakref.ref(segment)
        with segment.lock:
            segment.file.seek(segment.used)
            rest = memoryview(data)
            while rest:
                rest = rest[segment.file.write(rest) :]
        segment.used += len(data)
        return Place(segment, segment.used - len(data), len(data))
