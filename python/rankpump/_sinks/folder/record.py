"""Appends a launcher's events to its record, on a thread of its own, since the file system can block."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable

from rankpump._engine.interface import Record
from rankpump._os import files
from rankpump._results import folder_format
from rankpump._results.folder_format import SIGN_OF_LIFE, Fields
from rankpump._sinks.folder.signs import SignOfLife
from rankpump._sinks.host import Consumer, QueueSpec, SinkQueue
from rankpump._util.clock import unix_time
from rankpump._util.waiting import Deadline

_GATHERING_TIME = 0.2  # so that the events of many ranks go in one write
_NEEDED_BY_READERS = ("run", "attempt", "rank", "remade", "exit", "error")


class EventWriter(Consumer):
    """It is a consumer for the sake of the thread. Events wait in a list, and an empty message wakes that thread."""

    def __init__(self, path: str, sign: SignOfLife, open_queue: Callable[[QueueSpec], SinkQueue]) -> None:
        self._path, self._sign = path, sign
        self._next_sign = Deadline(SIGN_OF_LIFE)
        self._pending: deque[tuple[str, float, Fields | Callable[[], Fields | None]]] = deque()
        self._is_woken = False
        self._due: Deadline | None = None
        self.writing = threading.Lock()
        # The written events that a reader needs to rebuild this attempt, by their name and their rank or log.
        self._needed: dict[tuple[str, int | None], bytes] = {}
        self.queue = open_queue(QueueSpec("block", 0, consumer=self))

    def add(self, event: str, fields: Fields | Callable[[], Fields | None], when: float | None = None) -> None:
        """Any thread may call it.

        Fields that take work, such as finding an error, can be given as a function. Its None drops the event.
        """
        self._pending.append((event, when or unix_time(), fields))
        if not self._is_woken:
            self._is_woken = True
            self.queue.put(b"")

    def deliver(self, records: list[Record]) -> None:
        """It makes no file, so it cannot get in the way of somebody who is deleting the folder. `flush` does."""
        if self._is_woken and not self._due:
            self._due = Deadline(_GATHERING_TIME)
        elif self._due and self._due.has_passed():
            self._due, self._is_woken = None, False
            with self.writing, contextlib.suppress(FileNotFoundError):
                if self._pending:
                    with open(self._path, "r+b") as file:
                        file.seek(0, os.SEEK_END)
                        file.writelines(self._encode_pending())
        if self._next_sign.has_passed():
            self._next_sign = Deadline(SIGN_OF_LIFE)
            self._sign.renew()

    def patience(self) -> float | None:
        return (self._due or self._next_sign).left()

    def is_missing(self) -> bool:
        return not os.path.exists(self._path)

    def flush(self) -> None:
        """It blocks. A record that has been deleted begins again, with what a reader needs."""
        with self.writing:
            if self.is_missing():
                self._sign.make()
                files.write_atomically(self._path, b"".join([*self._needed.values(), *self._encode_pending()]))
            elif lines := self._encode_pending():
                files.append(self._path, b"".join(lines))

    def _encode_pending(self) -> list[bytes]:
        lines = []
        for event, when, given in (self._pending.popleft() for _ in range(len(self._pending))):
            if (fields := given() if callable(given) else given) is None:
                continue
            lines.append(folder_format.encode_event(event, when, fields))
            subject = fields.get("rank", fields.get("number"))
            if event == "attempt":
                self._needed = {key: line for key, line in self._needed.items() if key[0] == "run"}
            if event == "forget":
                del self._needed["rank", subject], self._needed["exit", subject]
            if event in _NEEDED_BY_READERS:
                self._needed[event, subject] = lines[-1]
        return lines
