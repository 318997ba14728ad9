"""Appends a launcher's events to its record, on a thread of its own, since the file system can block."""

import contextlib
import math
import os
import threading
from collections import deque
from collections.abc import Callable

from rankpump._engine.interface import Record
from rankpump._logdir.format.events import (
    AttemptBegan,
    AttemptEnded,
    LogEmptied,
    RankDropped,
    RankFinished,
    RankStarted,
    RunBegan,
    StoredEvent,
    WriteRefused,
    encode_event,
)
from rankpump._logdir.format.ranks import StoredRank
from rankpump._logdir.sign_of_life import SIGN_OF_LIFE, SignOfLife
from rankpump._model.events import LauncherFailed, SchedulerSaid, Signalled
from rankpump._os import files
from rankpump._sinks.queue import Consumer, SinkQueue
from rankpump._util.clock import unix_time
from rankpump._util.waiting import Deadline

_GATHERING_TIME = 0.2  # so that the events of many ranks go in one write
_HURRIED_TIME = 0.01


class EventWriter(Consumer):
    """Appends events to the record. They wait in a list, and an empty message to its queue wakes its thread.

    While the disk refuses them, they go on waiting.
    """

    queue: SinkQueue
    """Set it before the first `add`."""

    def __init__(self, path: str, sign: SignOfLife, on_refusal: Callable[[str, OSError], None]) -> None:
        self._path, self._sign, self._on_refusal = path, sign, on_refusal
        self._next_sign = Deadline(SIGN_OF_LIFE)
        self._pending: deque[tuple[float, StoredEvent | Callable[[], StoredEvent | None]]] = deque()
        self._unwritten = bytearray()  # what a write has left
        self._delay = math.inf  # the shortest that a pending event has asked for
        self._due: Deadline | None = None
        self.writing = threading.Lock()
        # The written events that a reader needs to rebuild this attempt, by their type and their rank or log.
        self._needed: dict[tuple[type, int | None], bytes] = {}

    def add(self, event: StoredEvent | Callable[[], StoredEvent | None], is_urgent: bool = False) -> None:
        """Queues an event, on any thread. It `is_urgent` if a reader needs it to show bytes that the logs have.

        One that takes work, such as finding an error, can be given as a function. That may return None to drop it.
        """
        self._pending.append((unix_time(), event))
        if (delay := _HURRIED_TIME if is_urgent else _GATHERING_TIME) < self._delay:
            self._delay = delay
            self.queue.put(b"")

    def deliver(self, records: list[Record]) -> None:
        """Writes what is due. Unlike `flush` it makes no file, which would hinder somebody deleting the folder."""
        if self._due and self._due.has_passed():
            self._due, self._delay = None, math.inf
            try:
                with self.writing, contextlib.suppress(FileNotFoundError):
                    self._append()
            except OSError as error:
                self._due = Deadline(_GATHERING_TIME)
                self._on_refusal(self._path, error)
        elif self._delay < (self._due.left_within(math.inf) if self._due else math.inf):
            self._due = Deadline(self._delay)
        if self._next_sign.has_passed():
            self._next_sign = Deadline(SIGN_OF_LIFE)
            self._sign.renew()

    def next_timeout(self) -> float | None:
        return (self._due or self._next_sign).left()

    def is_missing(self) -> bool:
        return not os.path.exists(self._path)

    def flush(self) -> None:
        """Writes all events now. A record that has been deleted begins again, with what a reader needs."""
        with self.writing:
            try:
                self._append()
            except (FileNotFoundError, NotADirectoryError):
                self._sign.make()
                self._unwritten.clear()
                files.write_atomically(self._path, b"".join([*self._needed.values(), *self._encode_pending()]))
            except OSError as error:
                raise OSError(error.errno, error.strerror, self._path) from None

    def _append(self) -> None:
        """Appends the events. They are encoded only once the earlier ones are written, so gaps can still merge."""
        with open(self._path, "r+b", buffering=0) as file:
            file.seek(0, os.SEEK_END)
            files.write_from(file.fileno(), self._unwritten)
            self._unwritten += b"".join(self._encode_pending())
            files.write_from(file.fileno(), self._unwritten)

    def _encode_pending(self) -> list[bytes]:
        lines = []
        for when, given in (self._pending.popleft() for _ in range(len(self._pending))):
            if event := given() if callable(given) else given:
                lines.append(encode_event(event._replace(time=event.time or when)))
                self._keep_if_needed(event, lines[-1])
        return lines

    def _keep_if_needed(self, event: StoredEvent, line: bytes) -> None:
        match event:
            case AttemptBegan():
                self._needed = {(RunBegan, None): self._needed[RunBegan, None], (AttemptBegan, None): line}
            case RankDropped():
                del self._needed[RankStarted, event.rank], self._needed[RankFinished, event.rank]
            case RankStarted(rank=subject) | RankFinished(end=StoredRank(rank=subject)):
                self._needed[type(event), subject] = line
            case WriteRefused() | LogEmptied():
                self._needed[type(event), event.number] = line
            case RunBegan() | AttemptEnded() | LauncherFailed() | SchedulerSaid() | Signalled(to="launcher"):
                self._needed[type(event), None] = line
