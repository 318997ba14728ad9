"""Keeps bytes in unlinked temporary files, and gives the disk space back as they are released."""

import threading
import weakref

from rankpump._util import deferred

_SEGMENTS = 16  # a full backlog is spread over about this many files


class _Segment:
    """One file. It counts its places, since free-threaded Python may free an object long after its last use."""

    def __init__(self, folder: str) -> None:
        self.file = deferred.tempfile.TemporaryFile(dir=folder, buffering=0)
        self.position = threading.Lock()  # held from a seek to the end of its read or write
        self.used = 0
        self._counting = threading.Lock()  # another lock, so that a release never waits for the disk
        self._places = 1
        # For places that are dropped unread. Not at exit, when the pumps that are being closed still read it.
        weakref.finalize(self, self.file.close).atexit = False

    def count_places(self, change: int) -> bool:
        """Changes the count, and closes the file at 0. False if it is closed already."""
        with self._counting:
            if self._places == 0:
                return False
            self._places += change
            if self._places == 0:
                self.file.close()
            return True


class SpooledBytes:
    """Where some bytes lie. It keeps their file open until it is taken or released, which must happen once."""

    def __init__(self, segment: _Segment, offset: int, size: int) -> None:
        self._segment, self._offset, self._size = segment, offset, size

    def __len__(self) -> int:
        return self._size

    def take(self) -> bytes:
        try:
            with self._segment.position:
                self._segment.file.seek(self._offset)
                data = self._segment.file.read(self._size)
        finally:
            self.release()
        if len(data) != self._size:
            raise OSError("a temporary file was cut short")
        return data

    def copy(self) -> "SpooledBytes":
        """The same bytes for another reader."""
        self._segment.count_places(+1)
        return SpooledBytes(self._segment, self._offset, self._size)

    def release(self) -> None:
        self._segment.count_places(-1)


class Spool:
    """Stores bytes on disk. One thread stores, and any may read or release them."""

    def __init__(self, folder: str, expected_size: int) -> None:
        self._folder = folder
        self._segment_size = min(max(expected_size // _SEGMENTS, 1 << 20), 1 << 30)
        self._newest: _Segment | None = None

    def store(self, data: bytes) -> SpooledBytes:
        segment, rest = self._newest, memoryview(data)
        if not (segment and segment.used < self._segment_size and segment.count_places(+1)):
            segment = self._newest = _Segment(self._folder)
        place = SpooledBytes(segment, segment.used, len(data))
        try:
            with segment.position:
                segment.file.seek(segment.used)
                while rest:
                    rest = rest[segment.file.write(rest) :]
        except OSError:
            place.release()
            raise
        segment.used += len(data)
        return place
