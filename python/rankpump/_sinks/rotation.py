"""Writes a `LogFile` that has a `max_bytes`, and renames it to a backup whenever it is full."""

import os
import re
from collections.abc import Callable

from rankpump._engine.interface import NO_OPEN_LINE, Record
from rankpump._os import files
from rankpump._sinks.appended_file import AppendedFile, FileWriter, Render
from rankpump._util.waiting import Deadline

_RETRY_AFTER = 10.0
_ROTATING: dict[tuple[int, str], "RotatingWriter"] = {}  # by pid and path; two would rename each other's file
_LINE_END = re.compile(rb"\n|\r(?![\r\n])")


class RotatingWriter(FileWriter):
    def __init__(
        self, file: AppendedFile, render: Render, max_bytes: int, backups: int, warn: Callable[[str], None]
    ) -> None:
        super().__init__(file, render)
        self._max_bytes, self._backups, self._warn = max_bytes, backups, warn
        self._next_try: Deadline | None = None  # after a rotation that has failed
        self._is_given_up = False
        self._claim = os.getpid(), os.path.realpath(file.path or "")
        if _ROTATING.setdefault(self._claim, self) is not self:
            raise ValueError(f"another LogFile is rotating {file.name!r}: give one sink to the pump, for all ranks")

    def deliver(self, records: list[Record]) -> None:
        lines, start = self._render(records), 0
        lines = lines and self._file.guard.take_over(lines)  # so that an open line is ended before a rotation
        while start < len(lines) and not self._is_given_up:
            end = self._end_of_what_fits(lines, start)
            if end == start and self._rotate():
                continue
            end = len(lines) if end == start else end  # a file that is too large is better than lost lines
            share = self.undelivered_bytes * (end - start) // (len(lines) - start)
            left = self.undelivered_bytes - share
            self._file.write(lines[start:end], loss_if_refused=share)
            self.undelivered_bytes, start = left, end

    def give_up(self) -> int:
        self._is_given_up = True
        return super().give_up()

    def close(self) -> None:
        del _ROTATING[self._claim]
        super().close()

    def _end_of_what_fits(self, lines: bytes, start: int) -> int:
        """Says up to where the lines go into the present file. That is `start` if it must be rotated first."""
        size = os.fstat(self._file.descriptor).st_size
        limit = start + max(0, self._max_bytes - size)
        if len(lines) + (not lines.endswith((b"\n", b"\r"))) <= limit:  # an open line needs room for its newline
            return len(lines)
        if (end := _last_line_end(lines, start, limit)) > start:
            return end
        if self._file.guard.turn.open_line != NO_OPEN_LINE and lines.startswith(b"\n", start):
            return start + 1  # this newline belongs to the file's last line
        if size:
            return start
        first_end = _LINE_END.search(lines, start)  # a line that is longer than `max_bytes` gets this file to itself
        return first_end.end() if first_end else len(lines)

    def _rotate(self) -> bool:
        """False if the lines must go on in the present file."""
        if self._next_try and not self._next_try.has_passed():
            return False
        try:
            if not self._file.is_at_its_path():
                self._file.check(True)
                return self._file.is_at_its_path()
            with self._file.path_lock:
                _shift(self._file.path or "", self._backups)
                self._file.reopen()
        except OSError as error:
            if not self._next_try:
                self._warn(f"cannot rotate {self._file.name} ({error.strerror}), so it grows until that works")
            self._next_try = Deadline(_RETRY_AFTER)
            return False
        self._next_try = None
        return True


def _last_line_end(lines: bytes, start: int, limit: int) -> int:
    """Finds the end of the last line between the two. CRs before an LF, or before another CR, end no line."""
    while (at := max(lines.rfind(b"\n", start, limit), lines.rfind(b"\r", start, limit))) >= 0:
        if _LINE_END.match(lines, at):
            return at + 1
        limit = start + len(lines[start:at].rstrip(b"\r"))
    return start


def _shift(path: str, backups: int) -> None:
    """Renames the file to PATH.1, after PATH.1 to PATH.2 and so on. The oldest backup is replaced."""
    last = next((number for number in range(1, backups) if not os.path.lexists(f"{path}.{number}")), backups)
    for number in range(last, 0, -1):
        files.replace(f"{path}.{number - 1}" if number > 1 else path, f"{path}.{number}")
