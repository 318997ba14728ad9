"""Warnings. They are logged on a thread of their own, since a log handler can block on a paused terminal."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable

from rankpump._pump.helpers import Helpers
from rankpump._util.log import logger

Warn = Callable[[str], None]

_MOST_WAITING = 10_000


class Notices:
    def __init__(self, helpers: Helpers) -> None:
        self._helpers = helpers
        self._show: Warn | None = None
        self._lock = threading.Lock()  # guards the two fields below
        self._waiting: deque[str] = deque(maxlen=_MOST_WAITING)
        self._is_logging = False

    def divert(self, show: Warn) -> None:
        """`show` gets the warnings in place of `logging`. It must not block."""
        self._show = show

    def warn(self, text: str) -> None:
        """Any thread of ours may call it."""
        if self._show:
            self._show(text)
            return
        with self._lock:
            self._waiting.append(text)
            was_logging, self._is_logging = self._is_logging, True
        if not was_logging:
            self._helpers.start_or_do("log", self._log, is_awaited=True)

    def are_logged(self) -> bool:
        return not self._is_logging

    def _log(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._is_logging = False
                    return
                text = self._waiting.popleft()
            with contextlib.suppress(Exception):  # a broken handler is not our bug
                logger().warning("%s", text)
