"""Appends a launcher's events to its record, on a thread of its own, since the file system can block."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from rankpump._engine.interface import Record
from rankpump._os import files
from rankpump._results import folder_format
from rankpump._results.folder_format import SIGN_OF_LIFE, Fields
from rankpump._sinks.host import Consumer, QueueSpec, SinkQueue
from rankpump._util.waiting import Deadline

_GATHERING_TIME = 0.2  # so that the events of many ranks go in one write
_NEEDED_BY_READERS = ("run", "attempt", "rank", "remade", "exit")


class EventWriter(Consumer):
    """Its queue carries no events. It only wakes the thread, and reports its failure."""

    def __init__(self, path: str, open_queue: Callable[[QueueSpec], SinkQueue]) -> None:
        self._path = path
        self._pending: deque[tuple[str, float, Fields | Callable[[], Fields]]] = deque()
        self._is_woken = False
        self._due: Deadline | None = None
        self._writing = threading.Lock()
        self._needed: list[bytes] = []  # the written events without which the present attempt cannot be told
        self.queue = open_queue(QueueSpec("block", 0, consumer=self))

    def add(self, event: str, fields: Fields | Callable[[], Fields]) -> None:
        """Any thread may call it. Fields that take work, such as finding an error, can be given as a function."""
        self._pending.append((event, time.time(), fields))
        if not self._is_woken and event != "run":
            self._is_woken = True
            self.queue.put(b"")

    def deliver(self, records: list[Record]) -> None:
        if self._is_woken and not self._due:
            self._due = Deadline(_GATHERING_TIME)
        elif not records or (self._due and self._due.has_passed()):
            self._due, self._is_woken = None, False
            self.flush()

    def patience(self) -> float | None:
        return self._due.left() if self._due else SIGN_OF_LIFE

    def flush(self) -> None:
        """It blocks. A record that has been deleted begins again, with what a reader needs."""
        with self._writing:
            lines = [] if os.path.exists(self._path) else list(self._needed)
            lines += self._encode(self._pending.popleft() for _ in range(len(self._pending)))
            if lines:
                files.append(self._path, b"".join(lines))
            else:
                with contextlib.suppress(OSError):
                    os.utime(self._path)

    def _encode(self, events: Iterable[tuple[str, float, Fields | Callable[[], Fields]]]) -> list[bytes]:
        lines = []
        for event, when, fields in events:
            lines.append(folder_format.encode_event(event, when, fields() if callable(fields) else fields))
            if event == "attempt":
                del self._needed[1:]
            if event in _NEEDED_BY_READERS:
                self._needed.append(lines[-1])
        return lines
