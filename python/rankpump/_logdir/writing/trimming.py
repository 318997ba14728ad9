"""Writes logs that have a limit. Each keeps its start in its own file, and its newest output in parts beside it.

No file is rewritten or renamed: the oldest part is deleted. So a reader can never find other bytes than it expects.
"""

import contextlib
import os
import re
import threading
from collections import defaultdict, deque

from rankpump._engine.interface import INDEX_TAG, Record
from rankpump._logdir.format import paths
from rankpump._model.time_index import ENTRY, LENGTH_BITS, LONGEST_ENTRY, IndexEntries
from rankpump._os import files
from rankpump._sinks.log_files import Log, LogFiles
from rankpump._sinks.queue import Consumer, SinkQueue
from rankpump._state.rank_state import StreamFacts
from rankpump._text.kinds import END, MESSAGE

_LINE_END = re.compile(rb"\r?\n|\r")
_DEAD_SHARE = 8  # the index is rewritten when its entries of trimmed output reach an eighth of the rest
_ENTRY_COST = ENTRY.size + ENTRY.size // _DEAD_SHARE
_BLOCK = ENTRY.size << 16
_INDEX_RETRY = 0.2


class _Piece:
    """One file of a log: its start, or a part."""

    def __init__(self, path: str, offset: int, descriptor: int | None) -> None:
        self.path, self.offset = path, offset  # the offset is that of its first byte in the whole log
        self.descriptor = descriptor  # None once it is finished
        self.size = self.entries = 0
        self.is_lost = False  # somebody else has deleted or changed it

    def cost(self) -> int:
        return self.size + self.entries * _ENTRY_COST


class _IndexedRead:
    """An entry for the index. It shrinks if its bytes are refused."""

    def __init__(self, time: float, tag: int, offset: int, length: int) -> None:
        self.time, self.tag, self.offset, self.length, self.is_end = time, tag, offset, length, not length


class _TrimmedLog:
    def __init__(self, stream: StreamFacts, head: _Piece) -> None:
        self.stream, self.head = stream, head
        self.current = head  # the newest piece
        self.parts: deque[_Piece] = deque()  # those that are kept, the oldest first
        self.start = head.offset  # of `stream`; it is later if a forgotten rank had the log before
        self.end = head.offset  # the offset of its next byte
        self.unwritten = bytearray()  # of `current`
        self.reads: list[_IndexedRead] = []  # those that `unwritten` is made of

    def keeps(self, offset: int) -> bool:
        return offset < self.head.offset + self.head.size or offset >= (
            self.parts[0].offset if self.parts else self.end
        )


class Trimmer(Consumer):
    """A file ends with the first line that takes it to an eighth of the limit, and at a quarter even within a line."""

    files: LogFiles
    queue: SinkQueue
    """Set these two before the first `admit`."""

    def __init__(self, limit: int, run: str, index: str, start: int) -> None:
        self.lock = threading.Lock()  # held while the files are written, or checked
        self.trimmed: dict[int, dict[tuple[int, str], int]] = defaultdict(dict)  # by attempt, then rank and stream
        self._usual_size, self._largest_size = limit // 8, limit // 4
        self._room = limit * 9 // 10  # the rest is for the record, and for the file system's own rounding
        self._run, self._index, self._entries = run, index, IndexEntries(start)
        self._logs: dict[int, _TrimmedLog] = {}  # by tag
        self._by_path: dict[str, _TrimmedLog] = {}
        self._reads: list[_IndexedRead] = []  # of the batch in hand
        self._entry_count = self._dead_count = 0  # in the index; dead ones are of output that has been trimmed

    def admit(self, stream: StreamFacts, path: str, descriptor: int | None) -> int:
        """Returns the offset at which the stream begins. Ranks that have one log in turn share its limit.

        Without a descriptor, its output begins in a part.
        """
        if log := self._by_path.get(path):
            if descriptor is not None:
                os.close(descriptor)
            with self.lock:
                self._logs.pop(log.stream.key, None)
                log.stream, log.start = stream, log.end
                self._reopen(log)
        else:
            head = _Piece(path, 0 if descriptor is None else os.fstat(descriptor).st_size, descriptor)
            log = self._by_path[path] = _TrimmedLog(stream, head if descriptor is None else self._watch(head))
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
                    self._finish(self._logs[tag])
                    self._reads.append(_IndexedRead(time, tag, self._logs[tag].end, 0))
                elif kind != MESSAGE:
                    self._add(self._logs[tag], time, data)
            for tag in {record[1] for record in records if record[0] != MESSAGE}:
                self._write(self._logs[tag])
            self._write_index()  # last, so that it never names bytes that are not there yet

    def next_timeout(self) -> float | None:
        return _INDEX_RETRY if self._entries.unwritten else None

    def close(self) -> None:
        with self.lock:
            self._write_index()
        for log in list(self._logs.values()):
            if log.current.descriptor is not None:
                os.close(log.current.descriptor)
                log.current.descriptor = None

    def _reopen(self, log: _TrimmedLog) -> None:
        """Goes on in a log's newest file. If that is full or has gone, the next output begins a new part."""
        piece = log.current
        with contextlib.suppress(OSError):
            if piece.descriptor is None and piece.cost() < self._usual_size and os.path.exists(piece.path):
                piece.descriptor = files.open_to_append(piece.path)
                self._watch(piece)

    def _add(self, log: _TrimmedLog, time: float, data: bytes) -> None:
        done = 0
        if not log.unwritten:
            self._leave_if_changed(log)
        while done < len(data):
            if log.current.descriptor is None:
                done = self._skip_surplus(log, data, done)
                try:
                    self._begin_part(log)
                except OSError as error:
                    self.queue.skip(log.stream.key, log.end, len(data) - done, error.with_traceback(None))
                    return
            piece = log.current
            most = min(len(data), done + self._largest_size - piece.size)
            line_end = _LINE_END.search(data, done + max(0, self._usual_size - piece.cost() - 1), most)
            length = (line_end.end() if line_end else most) - done
            log.reads.append(read := _IndexedRead(time, log.stream.key, log.end, length))
            self._reads.append(read)
            log.unwritten += memoryview(data)[done : done + length]
            piece.size, piece.entries, log.end = piece.size + length, piece.entries + 1, log.end + length
            done += length
            if (line_end or piece.cost() >= self._largest_size) and self._write(log):
                self._finish(log)

    def _leave_if_changed(self, log: _TrimmedLog) -> None:
        """Leaves a file that somebody has emptied. Its name says where it begins, so a new part must follow."""
        piece = log.current
        with contextlib.suppress(OSError):
            size = log.end if piece is log.head else piece.size
            if piece.descriptor is not None and os.lseek(piece.descriptor, 0, os.SEEK_END) != size:
                piece.is_lost = True
                self._finish(log)

    def _skip_surplus(self, log: _TrimmedLog, data: bytes, done: int) -> int:
        """Skips what would be trimmed before the end of this very read, and returns where to go on."""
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
        path = paths.part_path(log.head.path, self._run, log.end)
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

    def _write(self, log: _TrimmedLog) -> bool:
        """Writes what waits. False if some was refused: that is left out, and the next bytes get its offsets."""
        piece, reads, log.reads = log.current, log.reads, []
        try:
            if piece.descriptor is not None:
                files.write_from(piece.descriptor, log.unwritten)
        except OSError as error:
            size = len(log.unwritten)
            log.unwritten, log.end, piece.size = bytearray(), log.end - size, piece.size - size
            for read in reads:
                read.length = max(0, min(read.length, log.end - read.offset))
                piece.entries -= not read.length
            self.queue.skip(log.stream.key, log.end, size, error.with_traceback(None))
            return False
        return True

    def _finish(self, log: _TrimmedLog) -> None:
        self._write(log)
        descriptor, log.current.descriptor = log.current.descriptor, None
        try:
            if descriptor is not None:
                os.close(descriptor)
        except OSError as error:  # NFS may tell only now of a write that it has refused
            self.queue.skip(log.stream.key, log.end, 0, error.with_traceback(None))

    def _write_index(self) -> None:
        """Appends the new entries to the index. What is refused waits for the next call."""
        reads, self._reads = [read for read in self._reads if read.length or read.is_end], []
        for read in reads:
            self._entries.add(read.time, read.tag, read.offset, read.length)
        self._entry_count += len(reads)
        try:
            if self._entries.unwritten:
                with open(files.open_to_append(self._index), "ab", buffering=0) as index:
                    if not index.tell():
                        self._entries.drop_torn_entry()
                    files.write_from(index.fileno(), self._entries.unwritten)
            if self._dead_count * _DEAD_SHARE > self._entry_count - self._dead_count:
                self._shrink_index()
        except OSError as error:
            self.queue.skip(INDEX_TAG, 0, 0, error.with_traceback(None))

    def _watch(self, piece: _Piece) -> _Piece:
        def give_up(new_descriptor: int) -> None:
            """Leaves a deleted file. Its name says where it begins, so the output must go on in a new part."""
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
