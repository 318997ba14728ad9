"""Reads what is new at one path, through the file's late arrival, its rotation and its truncation."""

import errno
import io
import os
import stat
import sys
import time
from collections.abc import Callable

from rankpump._os import host
from rankpump._os.files import open_to_read
from rankpump._util.clock import CLOCK

READ_SIZE = 256 << 10
_FINGERPRINT_SIZE = 256
_SHARE_OF_LIMIT = 4  # at most one descriptor in this many is held for followed files
_PASSING_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)
_HOLE_PATIENCE = 10.0
_TRUNCATED = "was truncated before all of it was read, so some lines are missing"

_holders: "set[FollowedFile]" = set()


def held_identities() -> set[tuple[int, int] | None]:
    """The device and inode of each file that is held open. No new file can get one of these."""
    return {file.identity for file in list(_holders)}


class FollowedFile:
    def __init__(self, path: str, offset: int, warn: Callable[[str], None]) -> None:
        self.path = path
        self.has_appeared = False
        self.has_more = False  # `read` has more to give at once
        self.unread = 0  # how many bytes the file had beyond those that `read` last gave
        self.is_paused = False  # a sink is full
        self.has_restarted = False  # the next data is from the start of a new or rewritten file
        self.has_gap = False  # some of its bytes were, or may have been, out of reach before they were read
        self.last_news = time.monotonic()  # when it was added, or last gave data
        self.last_look = 0.0
        self._warn = warn
        self._hole_seen: tuple[float, int] | None = None  # when NULs first held the reading up, and the size then
        self._nuls_final_until = 0  # NULs before this offset are data, and will not be filled in
        self._offset = offset
        self._seen_until = 0  # the file is known to have had data up to this offset
        self._truncated_at = 0  # the offset that reading had reached when the file was last truncated
        self._fingerprint = b""  # the last bytes read: if they change, the file was rewritten
        self.identity: tuple[int, int] | None = None
        self._stamp: tuple[int, int] | None = None  # size and time when all was last read
        self._held: io.FileIO | None = None  # the same file, so that its end can be read after a rotation
        self._stops: dict[tuple[int, int], int] = {}  # once it is finishing: each file's size then, where reading stops

    def read(self, finishing: bool) -> bytes:
        self.has_more = False
        try:
            # Opened anew each time: NFS promises fresh data and sizes only after an open.
            descriptor = open_to_read(self.path)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self.has_more = True
            elif error.errno not in _PASSING_ERRORS:
                raise
            data = self._read_held(finishing)
            if error.errno not in _PASSING_ERRORS:
                self.close()
            elif finishing and self.has_appeared and not self._held:
                self._note_gap("was removed while it was not held open, so its last lines may be missing")
            return data
        try:
            return self._read_current(descriptor, finishing)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            return b""
        finally:
            os.close(descriptor)

    def close(self) -> None:
        if self._held:
            self._held.close()
            self._held = None
            _holders.discard(self)

    def _read_current(self, descriptor: int, finishing: bool) -> bytes:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        identity = status.st_dev, status.st_ino
        if identity != self.identity:
            if self.identity:
                if finishing:
                    self._stops.setdefault(identity, status.st_size)
                if status.st_size:
                    self._nuls_final_until = sys.maxsize  # the old file is complete, NULs and all
                # Until the writer has begun the new file, it may still add to the old one.
                if (data := self._read_held(finishing)) or not status.st_size:
                    self.has_more |= bool(data)
                    return data
                if not self._held:
                    self._note_gap("was replaced while it was not held open, so its last lines may be missing")
                self.close()
                self._restart()
            self.identity, self.has_appeared = identity, True
            if len(_holders) < host.descriptor_limit() // _SHARE_OF_LIMIT:
                self._hold(descriptor)
        return self._read_new(descriptor, status, finishing)

    def _restart(self) -> None:
        self._offset, self._fingerprint, self._stamp, self.has_restarted = 0, b"", None, True
        self._hole_seen, self._nuls_final_until = None, 0
        self._seen_until = self._truncated_at = 0

    def _note_gap(self, what_happened: str) -> None:
        self.has_gap = True
        self._warn(f"{self.path} {what_happened}")

    def _hold(self, descriptor: int) -> None:
        try:
            self._held = io.FileIO(os.dup(descriptor), "r")
        except OSError:
            return
        _holders.add(self)

    def _read_held(self, finishing: bool) -> bytes:
        if not self._held:
            return b""
        try:
            return self._read_new(self._held.fileno(), os.fstat(self._held.fileno()), finishing)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            self.close()
            return b""

    def _read_new(self, descriptor: int, status: os.stat_result, finishing: bool) -> bytes:
        size, stamp = status.st_size, (status.st_size, status.st_mtime_ns)
        if finishing:
            size = min(size, self._stops.setdefault((status.st_dev, status.st_ino), size))
        elif stamp == self._stamp:
            return b""
        if not self._fingerprint and 0 < self._offset <= size:  # the first look at a file that has an offset
            start = os.lseek(descriptor, max(0, self._offset - _FINGERPRINT_SIZE), os.SEEK_SET)
            self._fingerprint = os.read(descriptor, self._offset - start)
        known = len(self._fingerprint)
        os.lseek(descriptor, self._offset - known, os.SEEK_SET)
        data = os.read(descriptor, known + min(max(0, size - self._offset), READ_SIZE))
        is_same_file = self._is_same_file(data[:known])
        self._check_for_truncation(status.st_size if is_same_file else 0)
        if not is_same_file:
            written = self._offset
            self._restart()
            # A writer that does not append leaves NULs up to where it had got.
            self._nuls_final_until = self._truncated_at = written
            self.has_more = True
            return b""
        base = self._offset - known  # the file's offset of `data`
        if self._truncated_at > base and data.startswith(b"\0\0", self._truncated_at - base - 1):
            self._truncated_at = 0
            self._note_gap(_TRUNCATED)
        end = len(data) if finishing else self._end_before_hole(data, known, size)
        is_held_up = end < len(data)
        self._seen_until = base + len(data.rstrip(b"\0")) if is_held_up else size
        data = data[:end]
        self._offset += len(data) - known
        self.unread = size - self._offset
        self._fingerprint = data[-_FINGERPRINT_SIZE:]
        self.has_more |= self._offset < size and len(data) > known and not is_held_up
        self._stamp = None if self.has_more or is_held_up else stamp
        return data[known:]

    def _check_for_truncation(self, size_kept: int) -> None:
        """Notes a gap if unread bytes have gone. `size_kept` is how much of the last look can still be there."""
        if self._seen_until > max(self._offset, size_kept):
            self._note_gap(_TRUNCATED)
        elif self.is_paused and not size_kept and self._offset:
            self._note_gap("was truncated while a full sink kept it from being read, so some lines may be missing")

    def _is_same_file(self, now: bytes) -> bool:
        """Compares the fingerprint with what is `now` in its place. A NUL in it may have been filled in since."""
        if now == self._fingerprint or len(now) < len(self._fingerprint):
            return now == self._fingerprint
        if any(old and old != new for old, new in zip(self._fingerprint, now, strict=True)):
            return False
        self._note_gap("had NULs that were filled in too late to be shown")
        return True

    def _end_before_hole(self, data: bytes, start: int, size: int) -> int:
        """Finds where NULs begin, to hold them back: on NFS a file's size can arrive before its data.

        At the file's end that lasts until it is finished. Elsewhere they count as data after a while.
        """
        base = self._offset - start  # the file's offset of `data`
        if self._hole_seen and CLOCK.now() > self._hole_seen[0] + _HOLE_PATIENCE:
            self._nuls_final_until, self._hole_seen = self._hole_seen[1], None
        if (hole := data.find(b"\0\0", max(start, self._nuls_final_until - base))) < 0:
            self._hole_seen = None
            return len(data)
        if not self._hole_seen and (base + len(data) < size or data[hole:].strip(b"\0")):
            self._hole_seen = CLOCK.now(), size
        return hole
