"""Reads one log's bytes by their offsets, from its file or, if it has a limit, from the parts that are left."""

import bisect
import contextlib

from rankpump._reading.launcher import Launcher, LogInfo
from rankpump._results import folder_format

_MOST_AT_ONCE = 1 << 20  # also the longest line whose start is looked for
_FIRST_LOOK_BACK = 256


class LogReader:
    """It keeps no file open, since a run can have more logs than a process can have files."""

    __slots__ = (
        "_ahead",
        "_ahead_at",
        "_launcher",
        "_read_ahead",
        "has_ended",
        "info",
        "named_end",
        "position",
        "remade_at",
        "skipped",
    )

    def __init__(self, launcher: Launcher, info: LogInfo, read_ahead: int) -> None:
        self.info, self._launcher, self._read_ahead = info, launcher, read_ahead
        self.position = info.offset  # of the next byte to show
        self.named_end = info.offset  # after the last byte that the index has named
        self.remade_at = info.remade_at  # as it was when those two were set
        self.has_ended = False
        self.skipped = 0  # the bytes in the gaps that it has come to
        self._ahead, self._ahead_at = b"", 0  # bytes that have been read early, and their offset

    def read(self, start: int, end: int) -> tuple[int, bytes]:
        """The offset of the first byte that exists from `start` on, and some bytes from there, up to `end` at most."""
        if 0 <= (skipped := start - self._ahead_at) < len(self._ahead):
            return start, self._ahead[skipped : end - self._ahead_at]
        size = min(max(end - start, self._read_ahead), _MOST_AT_ONCE)
        found, data = (
            self._read_parts(start, size) if self._launcher.has_limit else (start, self._read_head(start, size))
        )
        if (stop := self.info.next_offset) is not None:
            found, data = min(found, max(start, stop)), data[: max(0, stop - found)]
        self._ahead, self._ahead_at = data if size == self._read_ahead else b"", found
        return found, data[: max(0, end - found)]

    def read_before(self, end: int, size: int) -> bytes:
        """Up to so many bytes that come just before `end`, with no gap in them."""
        position, pieces = max(self.info.offset, end - size), list[bytes]()
        while position < end:
            found, data = self.read(position, end)
            if not data:
                return b""
            pieces = [*pieces, data] if found == position else [data]
            position = found + len(data)
        return b"".join(pieces)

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
            return self.info.next_offset
        parts = self._parts(is_growing=False) if self._launcher.has_limit else []
        path = folder_format.part_path(self.info.path, self._launcher.run, parts[-1]) if parts else self.info.path
        with contextlib.suppress(OSError), self._launcher.folder.open(path) as file:
            size = file.seek(0, 2)
            return parts[-1] + size if parts else size if self.info.end is None else min(size, self.info.end)
        return self.info.offset

    def has_skipped_more_than_was_trimmed(self) -> bool:
        """Then somebody has deleted a part. The launcher's count is final once it has ended."""
        launcher, rank = self._launcher, self.info.rank
        record = launcher.attempts.get(rank["attempt"]) if launcher.state == "ended" else None
        is_remembered = record and record.ranks.get(rank["rank"], {}).get("logs") == rank["logs"]
        receipt = record.exits.get(rank["rank"], {}).get(self.info.name) if record and is_remembered else None
        return receipt is not None and type(trimmed := receipt.get("trimmed", 0)) is int and self.skipped > trimmed

    def _read_head(self, start: int, size: int) -> bytes:
        return self._read_file(
            self.info.path, start, size if self.info.end is None else min(size, self.info.end - start)
        )

    def _read_parts(self, start: int, size: int) -> tuple[int, bytes]:
        """A listing may be out of date. But it then lacks only newer parts, and a part begins where the last ended."""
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
        return self._read_file(
            folder_format.part_path(self.info.path, self._launcher.run, offset), start - offset, size
        )

    def _read_file(self, path: str, start: int, size: int) -> bytes:
        try:
            with self._launcher.folder.open(path) as file:
                file.seek(start)
                return file.read(max(0, size))
        except OSError:
            return b""
