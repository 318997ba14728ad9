"""Warnings. They are logged on a thread of their own, since a handler can block on the same stuck terminal."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable

from rankpump._pump.waiters import Waiters
from rankpump._util import threads

_MOST_WAITING = 10_000


class Notices:
    def __init__(self, monitor: Waiters) -> None:
        self.divert: Callable[[str], None] | None = None
        """Takes the warnings in place of `logging`. It must not block."""
        self.thread: threading.Thread | None = None
        self._monitor = monitor
        self._waiting: deque[str] = deque(maxlen=_MOST_WAITING)
        self._busy = False

    def warn(self, text: str) -> None:
        with self._monitor.lock:
            if self.divert:
                self.divert(text)
                return
            self._waiting.append(text)
            if not self._busy:
                self._busy = True
                try:
                    self.thread = threads.start("log", self._log)
                except RuntimeError:  # in some Pythons no thread can start while the interpreter exits
                    self._log()

    def are_logged(self) -> bool:
        return not self._busy

    def _log(self) -> None:
        import logging

        while True:
            with self._monitor.lock:
                if not self._waiting:
                    self._busy = False
                    self._monitor.notify()
                    return
                text = self._waiting.popleft()
            with contextlib.suppress(Exception):  # a broken handler must not leave `wait` waiting
                logging.getLogger("rankpump").warning("%s", text)
