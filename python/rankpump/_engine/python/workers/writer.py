"""Writes one queue to its files, on a thread of its own, because any write can block."""

import contextlib
import io
import itertools

from rankpump._engine.interface import INDEX_TAG, Mishap
from rankpump._engine.python import sys
from rankpump._engine.python.queue import Queue
from rankpump._engine.python.queue.batch import Batch, Weighted
from rankpump._engine.python.shared import Shared
from rankpump._engine.python.workers.index import Index
from rankpump._engine.turns import LineGuard, turn_for
from rankpump._os.files import take_back
from rankpump._text.kinds import BYTES, END

_MOST_PARTS = 1024  # IOV_MAX
_INDEX_RETRY = 0.2


def run(shared: Shared, number: int, destination: str) -> None:
    queue, turn = shared.queues[number], turn_for(destination)
    writer = _Writer(queue, LineGuard(turn))
    try:
        while batch := shared.take(number, writer.next_timeout(), writer.files):
            with turn:
                mishaps = writer.write_batch(batch)
            if mishaps and not queue.keeps_trying:
                _, tag, _, _, error = mishaps[0]
                return shared.fail_queue(number, tag, error or OSError())
            if mishaps:
                shared.note_mishaps(number, mishaps)
    finally:
        writer.close()


class _Writer:
    def __init__(self, queue: Queue, guard: LineGuard) -> None:
        self.files: dict[int, io.FileIO] = {}
        self._queue = queue
        self._index: Index | None = None
        self._guard = guard
        self._asked: tuple[str, float] | None = None  # the call of `keep_index` that it last acted on

    def next_timeout(self) -> float | None:
        return _INDEX_RETRY if self._index and self._index.is_behind() else None

    def write_batch(self, batch: Batch) -> list[Mishap]:
        """The index is written last, so that it never names bytes that are not there yet."""
        mishaps: list[Mishap] = []
        if self._queue.index is not self._asked and (asked := self._queue.index):
            self._asked, self._index = asked, self._index or Index(*asked)
            self._index.restart()
        for (tag, _), group in itertools.groupby(batch.records, lambda r: (r[1], r[0] == END)):
            mishaps += self._deliver(tag, list(group))
            if mishaps and not self._queue.keeps_trying:
                return mishaps
        if self._index:
            try:
                self._index.write()
                if not self.files:
                    self._index.close()
            except OSError as error:
                mishaps.append(("refused", INDEX_TAG, 0, 0, error.with_traceback(None)))
        return mishaps

    def close(self) -> None:
        index = [self._index.write, self._index.close] if self._index else []
        for finish in [file.close for file in self.files.values()] + index:
            with contextlib.suppress(OSError):
                finish()

    def _deliver(self, tag: int, records: list[Weighted]) -> list[Mishap]:
        queue, index, file, before = self._queue, self._index, self.files[tag], self._queue.delivered_weight
        offset = index.offset(tag, file) if index else 0
        if records[0][0] == END:
            written, error = _close(self.files.pop(tag))
        elif not index and (queue.keeps_trying or queue.keeps_endings):
            written, error = self._write_lines(file.fileno(), records)
        else:
            written, error = _write(file.fileno(), records, queue)
        weight = sum(record[4] for record in records) if error else 0
        mishaps = [emptied] if index and (emptied := index.add(records, written, file)) else []
        if error:
            mishaps.append(("refused", tag, offset + written, weight - (queue.delivered_weight - before), error))
        return mishaps

    def _write_lines(self, descriptor: int, records: list[Weighted]) -> tuple[int, OSError | None]:
        """Writes records so that they join no line of another writer's, and leave no half of a line after an error."""
        queue, delivered_before = self._queue, self._queue.delivered_weight
        if not (lines := b"".join([record[3] for record in records])):
            return 0, None
        data, weight = self._guard.take_over(lines), sum(record[4] for record in records)
        written, error = _write(descriptor, [(BYTES, 0, 0.0, data, weight)], queue)
        if not error:
            self._guard.note_written(lines)
        elif queue.keeps_trying:
            take_back(descriptor, written)
            written, queue.delivered_weight = 0, delivered_before
            self._guard.note_refused()
        return written, error


def _close(file: io.FileIO) -> tuple[int, OSError | None]:
    try:
        file.close()
    except OSError as error:
        return 0, error.with_traceback(None)
    return 0, None


def _write(descriptor: int, records: list[Weighted], queue: Queue) -> tuple[int, OSError | None]:
    """Gives the count. It makes as few calls as can be, since each one passes the GIL to the reader and back."""
    parts = [memoryview(record[3]) for record in records]
    size, weight = sum(map(len, parts)), sum(record[4] for record in records)
    written, done, before = 0, 0, queue.delivered_weight
    while written < size and not queue.discarded:
        try:
            count = sys.write_some(descriptor, parts[done : done + _MOST_PARTS])
        except OSError as error:
            return written, error.with_traceback(None)
        written += count
        # In proportion: exact for bytes as they came, close for labelled lines.
        queue.delivered_weight = before + weight * written // size
        while written < size and count >= len(parts[done]):
            count, done = count - len(parts[done]), done + 1
        parts[done] = parts[done][count:]
    return written, None
