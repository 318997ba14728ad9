"""Writes one queue to its files, on a thread of its own, because any write can block."""

from __future__ import annotations

import contextlib
import io
import threading
import weakref
from collections.abc import Iterator

from rankpump._engine import END
from rankpump._pure import sys
from rankpump._pure.batch import Batch
from rankpump._pure.queue import Queue
from rankpump._pure.state import State

_WORTH_A_WRITE = 32 << 10  # smaller records are joined first

_turns: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()


def turn_for(destination: str) -> threading.Lock:
    """Writers with one destination take turns, whichever pump they serve, or they would tear lines."""
    return _turns.setdefault(destination, threading.Lock())


def run(state: State, number: int, turn: threading.Lock) -> None:
    queue, tag = state.queues[number], 0
    files: dict[int, io.FileIO] = {}
    try:
        while batch := state.take(number, None, files):
            with turn:
                for tag, data, weight in _joined(batch):
                    if data is None:
                        files.pop(tag).close()
                    else:
                        _write(files[tag].fileno(), data, weight, queue)
    except OSError as error:
        state.fail_queue(number, tag, error)
    finally:
        for file in files.values():
            with contextlib.suppress(OSError):
                file.close()


def _joined(batch: Batch) -> Iterator[tuple[int, bytes | None, int]]:
    """Each write as tag, data and weight. No data means that the file is complete."""
    parts: list[bytes] = []
    last_tag = size = total = 0
    for kind, tag, _, data, weight in batch.records:
        if parts and (tag != last_tag or kind == END or size >= _WORTH_A_WRITE):
            yield last_tag, b"".join(parts), total
            parts, size, total = [], 0, 0
        if kind == END:
            yield tag, None, 0
        else:
            parts.append(data)
            last_tag, size, total = tag, size + len(data), total + weight
    if parts:
        yield last_tag, b"".join(parts), total


def _write(descriptor: int, data: bytes, weight: int, queue: Queue) -> None:
    written, before = 0, queue.delivered_weight
    while written < len(data) and not queue.discarded:
        written += sys.write_some(descriptor, memoryview(data)[written:])
        # In proportion: exact for bytes as they came, close for labelled lines.
        queue.delivered_weight = before + weight * written // len(data)
