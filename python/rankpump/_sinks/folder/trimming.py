"""Writes logs that have a limit. Each keeps its start in its own file, and its newest output in parts beside it.

No file is rewritten or renamed: the oldest part is deleted. So a reader can never find other bytes than it expects.
"""

import contextlib
import os
import re
import threading
from collections import defaultdict, deque

from rankpump._engine.interface import END, MESSAGE, Record
from rankpump._os import files
from rankpump._results import folder_format
from rankpump._results.folder_format import ENTRY, LENGTH_BITS, LONGEST_ENTRY, IndexEntries
from rankpump._sinks.host import Consumer, StreamFacts
from rankpump._sinks.log_files import Log, LogFiles

_LINE_END = re.compile(rb"\r?\n|\r")
_DEAD_SHARE = 8  # the index is rewritten when its entries of trimmed output reach an eighth of the rest
_ENTRY_COST = ENTRY.size + ENTRY.size // _DEAD_SHARE
_BLOCK = ENTRY.size << 16


class _Piece:
    """One file of a log: its start, or a part."""

    def __init__(self, path: str, offset: int, descriptor: int) -> None:
        self.path, self.offset = path, offset  # the offset is that of its first byte in the whole log
        self.descriptor: int | None = descriptor  # None once it is finished
        self.size = self.entries = 0
        self.is_lost = False  # somebody else has deleted it

    def cost(self) -> int:
        return self.size + self.entries * _ENTRY_COST


class _TrimmedLog:
    def __init__(self, stream: StreamFacts, head: _Piece) -> None:
        self.stream, self.head = stream, head
        self.current = head  # the newest piece
        self.parts: deque[_Piece] = deque()  # those that are kept, the oldest first
        self.start = head.offset  # of `stream`; it is later if a forgotten rank had the log before
        self.end = head.offset  # the offset of its next byte
        self.unwritten = bytearray()  # of `current`

    def keeps(self, offset: int) -> bool:
        return offset < self.head.offset + self.head.size or offset >= (
            self.parts[0].offset if self.parts else self.end
        )


class Trimmer(Consumer):
    """A file ends with the first line that takes it to an eighth of the limit, and at a quarter even within a line."""

    files: LogFiles
    """Set it before the first `admit`."""

    def __init__(self, limit: int, run: str, index: str, start: int) -> None:
        self.lock = threading.Lock()  # held while the files are written, or checked
        self.trimmed: dict[int, dict[tuple[int, str], int]] = defaultdict(dict)  # by attempt, then rank and stream
        self._usual_size, self._largest_size = limit // 8, limit // 4
        self._room = limit * 9 // 10  # the rest is for the record, and for the file system's own rounding
        self._run, self._index, self._entries = run, index, IndexEntries(start)
        self._logs: dict[int, _TrimmedLog] = {}  # by tag
        self._by_path: dict[str, _TrimmedLog] = {}
        self._entry_count = self._dead_count = 0  # in the index; dead ones are of output that has been trimmed

    def admit(self, stream: StreamFacts, path: str, descriptor: int) -> int:
        """Returns the offset at which the stream begins. Ranks that have one log in turn share its limit."""
        if log := self._by_path.get(path):
            os.close(descriptor)
            with self.lock:
                self._logs.pop(log.stream.key, None)
                log.stream, log.start = stream, log.end
                self._reopen(log)
        else:
            head = self._watch(_Piece(path, os.fstat(descriptor).st_size, descriptor))
            log = self._by_path[path] = _TrimmedLog(stream, head)
        self._logs[stream.key] = log
        self.trimmed[stream.rank.attempt].pop((stream.rank.number, stream.name), None)
        return log.start

    def withdraw(self, tag: int) -> None:
        if log := self._logs.pop(tag, None):
            self._finish(log)

    def deliver(self, records: list[Record]) -> None:
        with self.lock:
            for kind, tag, time, data in records:
                if kind == END:
                    self._entries.add(time, tag, self._logs[tag].end, 0)
                    self._finish(self._logs[tag])
                elif kind != MESSAGE:
                    self._add(self._logs[tag], time, data)
            for tag in {record[1] for record in records if record[0] != MESSAGE}:
                self._write(self._logs[tag])
            if entries := self._entries.take():  # last, so that it never names bytes that are not there yet
                files.append(self._index, entries)
            if self._dead_count * _DEAD_SHARE > self._entry_count - self._dead_count:
                self._shrink_index()

    def close(self) -> None:
        for log in list(self._logs.values()):
            if log.current.descriptor is not None:
                os.close(log.current.descriptor)
                log.current.descriptor = None

    def _reopen(self, log: _TrimmedLog) -> None:
        """If its newest file is full, or not as we left it, the next output begins a new part."""
        piece = log.current
        size = log.end if piece is log.head else piece.size
        with contextlib.suppress(OSError):
            if piece.descriptor is None and piece.cost() < self._usual_size and os.path.getsize(piece.path) == size:
                piece.descriptor = files.open_to_append(piece.path)
                self._watch(piece)

    def _add(self, log: _TrimmedLog, time: float, data: bytes) -> None:
        done = 0
        while done < len(data):
            if log.current.descriptor is None:
                done = self._skip_surplus(log, data, done)
                self._begin_part(log)
            piece = log.current
            most = min(len(data), done + self._largest_size - piece.size)
            line_end = _LINE_END.search(data, done + max(0, self._usual_size - piece.cost() - 1), most)
            length = (line_end.end() if line_end else most) - done
            self._entries.add(time, log.stream.key, log.end, length)
            log.unwritten += memoryview(data)[done : done + length]
            piece.size, piece.entries, log.end = piece.size + length, piece.entries + 1, log.end + length
            self._entry_count, done = self._entry_count + 1, done + length
            if line_end or piece.cost() >= self._largest_size:
                self._finish(log)

    def _skip_surplus(self, log: _TrimmedLog, data: bytes, done: int) -> int:
        """What would be trimmed before the end of this very read is not written at all."""
        line_end = len(data) - done > self._room and _LINE_END.search(data, len(data) - self._room, len(data) - 1)
        if not line_end:
            return done
        while log.parts:
            self._trim_oldest(log)
        self._count_trimmed(log, line_end.end() - done)
        log.end += line_end.end() - done
        return line_end.end()

    def _begin_part(self, log: _TrimmedLog) -> None:
        # Room is made first, so that the limit holds at every moment.
        while log.parts and sum(map(_Piece.cost, (log.head, *log.parts))) + self._largest_size > self._room:
            self._trim_oldest(log)
        path = folder_format.part_path(log.head.path, self._run, log.end)
        log.current = self._watch(_Piece(path, log.end, files.open_to_append(path)))
        log.parts.append(log.current)

    def _trim_oldest(self, log: _TrimmedLog) -> None:
        part = log.parts.popleft()
        self.files.discard(part.path)
        files.remove(part.path)
        self._dead_count += part.entries
        self._count_trimmed(log, 0 if part.is_lost else min(part.size, max(0, part.offset + part.size - log.start)))

    def _count_trimmed(self, log: _TrimmedLog, size: int) -> None:
        counts, key = self.trimmed[log.stream.rank.attempt], (log.stream.rank.number, log.stream.name)
        counts[key] = counts.get(key, 0) + size

    def _write(self, log: _TrimmedLog) -> None:
        if log.current.descriptor is not None:
            files.write_all(log.current.descriptor, log.unwritten)
            log.unwritten = bytearray()

    def _finish(self, log: _TrimmedLog) -> None:
        self._write(log)
        descriptor, log.current.descriptor = log.current.descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _watch(self, piece: _Piece) -> _Piece:
        def give_up(new_descriptor: int) -> None:
            """It has been deleted. Its name says where it begins, so the output must go on in a new part."""
            for descriptor in (new_descriptor, piece.descriptor):
                if descriptor is not None:
                    os.close(descriptor)
            piece.descriptor, piece.is_lost = None, True

        assert piece.descriptor is not None
        is_open, size = lambda: piece.descriptor is not None, lambda: piece.size
        self.files.add(Log(piece.path, piece.descriptor, is_open, give_up, size))
        return piece

    def _shrink_index(self) -> None:
        scratch = files.scratch_path(os.path.dirname(self._index))
        with contextlib.suppress(FileNotFoundError):  # the folder has just been deleted
            try:
                with open(self._index, "rb") as old, open(scratch, "wb") as new:
                    while block := old.read(_BLOCK):
                        new.writelines(ENTRY.pack(*entry) for entry in ENTRY.iter_unpack(block) if self._keeps(*entry))
                files.replace(scratch, self._index)
            finally:
                files.remove(scratch)
        self._entry_count, self._dead_count = self._entry_count - self._dead_count, 0

    def _keeps(self, tick: int, tag: int, place: int) -> bool:
        return not place & LONGEST_ENTRY or tag not in self._logs or self._logs[tag].keeps(place >> LENGTH_BITS)
