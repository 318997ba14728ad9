"""Writes one queue to its files, on a thread of its own, because any write can block."""

import contextlib
import io
import itertools
from typing import TYPE_CHECKING

from rankpump._engine.interface import END, INDEX_TAG
from rankpump._engine.python import sys
from rankpump._engine.python.queue import Queue
from rankpump._engine.python.queue.batch import Weighted
from rankpump._engine.python.shared import Shared
from rankpump._engine.turns import turn_for

if TYPE_CHECKING:
    from rankpump._engine.python.workers.index import Index

_MOST_PARTS = 1024  # IOV_MAX


def run(shared: Shared, number: int, destination: str) -> None:
    queue, tag, turn = shared.queues[number], 0, turn_for(destination)
    files: dict[int, io.FileIO] = {}
    index: Index | None = None
    asked = None  # the call of `keep_index` that it last acted on
    try:
        while batch := shared.take(number, None, files):
            if queue.index is not asked and (asked := queue.index):
                index = index or _new_index(*asked)
                index.close()
            with turn:
                for (tag, is_end), group in itertools.groupby(batch.records, lambda r: (r[1], r[0] == END)):
                    records = list(group)
                    if index:
                        index.add(records, files[tag])
                    if is_end:
                        files.pop(tag).close()
                    else:
                        _write(files[tag].fileno(), records, queue)
                if index and not queue.discarded:  # last, so that it never names bytes that are not there yet
                    tag = INDEX_TAG
                    index.write()
                    if not files:
                        index.close()
    except OSError as error:
        shared.fail_queue(number, tag, error)
    finally:
        for close in [file.close for file in files.values()] + ([index.close] if index else []):
            with contextlib.suppress(OSError):
                close()


def _new_index(path: str, start: float) -> "Index":
    from rankpump._engine.python.workers.index import Index  # deferred: the folder's format imports json

    return Index(path, start)


def _write(descriptor: int, records: list[Weighted], queue: Queue) -> None:
    """With as few calls as can be, since each one passes the GIL to the reader and back."""
    parts = [memoryview(record[3]) for record in records]
    size, weight = sum(map(len, parts)), sum(record[4] for record in records)
    written, done, before = 0, 0, queue.delivered_weight
    while written < size and not queue.discarded:
        count = sys.write_some(descriptor, parts[done : done + _MOST_PARTS])
        written += count
        # In proportion: exact for bytes as they came, close for labelled lines.
        queue.delivered_weight = before + weight * written // size
        while written < size and count >= len(parts[done]):
            count, done = count - len(parts[done]), done + 1
        parts[done] = parts[done][count:]
