"""Reads one log's bytes by their offsets, from its file or, if it has a limit, from the parts that are left."""

import bisect
import contextlib
import os
from collections.abc import Iterator

from rankpump._engine.interface import Cursor
from rankpump._logdir.format import paths
from rankpump._logdir.reading.record import LauncherRecord, LogInfo

_MOST_AT_ONCE = 1 << 20  # also the longest line whose start is looked for
_FIRST_LOOK_BACK = 256


class LogReader:
    """Reads one log. It keeps no file open, since a run can have more logs than a process can have files."""

    def __init__(self, launcher: LauncherRecord, info: LogInfo, read_ahead: int) -> None:
        self.info, self._launcher, self._read_ahead = info, launcher, read_ahead
        self.position = info.offset  # of the next byte to show
        self.named_end = info.offset  # after the last byte that the index has named
        self.has_ended = False
        self.skipped = 0  # the bytes that it has found trimmed or deleted
        self._gap = self._gap_told = 0  # the first of the log's gaps that may have more to tell, and what it has told
        self._ahead, self._ahead_at = b"", 0  # bytes that have been read early, and their offset

    def read(self, start: int, end: int) -> tuple[int, bytes]:
        """The offset of the first byte that exists from `start` on, and some bytes from there, up to `end` at most."""
        if 0 <= (skipped := start - self._ahead_at) < len(self._ahead):
            return start, self._ahead[skipped : end - self._ahead_at]
        size = min(max(end - start, self._read_ahead), _MOST_AT_ONCE)
        first = max(start, self.info.kept_from)
        found, data = (
            self._read_parts(first, size) if self._launcher.has_limit else (first, self._read_head(first, size))
        )
        if self.info.next_offset is not None:
            stop = self.info.next_offset + self.info.shift
            found, data = min(found, max(start, stop)), data[: max(0, stop - found)]
        self._ahead, self._ahead_at = data if size == self._read_ahead else b"", found
        return found, data[: max(0, end - found)]

    def cursor(self, stream: int) -> Cursor | None:
        """Gives the engine the bytes that were read ahead. None if the log has ended, has gaps, or lags its index."""
        is_plain = self.position == self.named_end and not (self.has_ended or self.info.gaps)
        return Cursor(stream, self._ahead, self._ahead_at, self.position) if is_plain and self._ahead else None

    def take_back(self, cursor: Cursor) -> None:
        self.position = self.named_end = cursor.position

    def begin_at(self, position: int, named_end: int) -> None:
        self.position, self.named_end = position, named_end
        self._gap = sum(gap.offset < position for gap in self.info.gaps)

    def take_gaps(self) -> Iterator[tuple[int, str]]:
        """The size and cause of each write that was refused up to its position, once. The last gap may yet grow."""
        gaps = self.info.gaps
        while self._gap < len(gaps) and (gap := gaps[self._gap]).offset <= self.position:
            size, self._gap_told = gap.size - self._gap_told, gap.size
            if size > 0:
                yield size, gap.cause
            if gap is gaps[-1]:
                return
            self._gap, self._gap_told = self._gap + 1, 0

    def next_gap(self, end: int) -> int:
        """Gives the next gap's offset, or `end` if that comes first. Call it after `take_gaps`."""
        offset = self.info.gaps[self._gap].offset if self._gap < len(self.info.gaps) else end
        return offset if self.position < offset < end else end

    def read_before(self, end: int, size: int) -> bytes:
        """Reads up to `size` bytes that come just before `end`, with no gap in them."""
        position, pieces = max(self.info.offset, end - size), list[bytes]()
        while position < end:
            found, data = self.read(position, end)
            if not data:
                return b""
            pieces = [*pieces, data] if found == position else [data]
            position = found + len(data)
        return b"".join(pieces)

    def read_end(self, size: int) -> bytes:
        return self.read_before(self.size(), size)

    def line_start(self, offset: int) -> int:
        size = _FIRST_LOOK_BACK
        while True:
            before = self.read_before(offset, size)
            last_end = max(before.rfind(b"\n"), before.rfind(b"\r"))
            if last_end >= 0 or len(before) < size or size >= _MOST_AT_ONCE:
                return offset - len(before) + last_end + 1
            size *= 16

    def size(self) -> int:
        """The offset after its last byte, as the files are now."""
        if self.info.next_offset is not None:
            return self.info.next_offset + self.info.shift
        path, part = self._newest_file()
        with contextlib.suppress(OSError), self._launcher.folder.open(path) as file:
            size = file.seek(0, 2)
            if part is not None:
                return part + size
            return self.info.shift + (size if self.info.end is None else min(size, self.info.end))
        return self.info.offset

    def written_at(self) -> float:
        """When its last byte was written, by the file server's clock."""
        return os.path.getmtime(self._newest_file()[0])

    def _newest_file(self) -> tuple[str, int | None]:
        """Gives its path and, if it is a part, its offset."""
        if parts := self._parts(is_growing=False) if self._launcher.has_limit else []:
            return paths.part_path(self.info.path, self._launcher.run, parts[-1]), parts[-1]
        return self.info.path, None

    def has_skipped_more_than_was_trimmed(self) -> bool:
        """Says whether somebody has deleted a part. That is known only once the launcher has ended."""
        receipt = self.info.receipt if self._launcher.state == "ended" and not self.info.is_forgotten else None
        return receipt is not None and self.skipped > receipt.trimmed

    def never_written(self) -> int:
        """Counts the bytes that the launcher has read, and that are neither in the log nor in a recorded gap."""
        info, has_ended = self.info, self._launcher.state == "ended"
        accounted = max(self.position, self.named_end) - info.offset + sum(gap.size for gap in info.gaps)
        return max(0, info.receipt.bytes_read - accounted) if has_ended and info.receipt else 0

    def _read_head(self, start: int, size: int) -> bytes:
        position, end = start - self.info.shift, self.info.end
        return self._read_file(self.info.path, position, size if end is None else min(size, end - position))

    def _read_parts(self, start: int, size: int) -> tuple[int, bytes]:
        """Reads from the parts. An old listing lacks only newer ones, and each begins where the last ended."""
        parts = self._parts(is_growing=self._launcher.state == "running")
        later = bisect.bisect_right(parts, start)
        data = self._read_part(parts[later - 1], start, size) if later else self._read_head(start, size)
        if data:
            return start, data
        for offset in (start, *parts[later:]):
            if data := self._read_part(offset, offset, size):
                if offset not in parts:
                    bisect.insort(parts, offset)
                return offset, data
        return start, b""

    def _parts(self, is_growing: bool) -> list[int]:
        return self._launcher.folder.parts_of(self.info.path, self._launcher.run, is_growing)

    def _read_part(self, offset: int, start: int, size: int) -> bytes:
        return self._read_file(paths.part_path(self.info.path, self._launcher.run, offset), start - offset, size)

    def _read_file(self, path: str, start: int, size: int) -> bytes:
        try:
            with self._launcher.folder.open(path) as file:
                file.seek(start)
                return file.read(max(0, size))
        except OSError:
            return b""
