"""Lets one thread sleep until another wakes it, like Rust's `thread::park`."""

from __future__ import annotations

import threading


class Parker:
    def __init__(self) -> None:
        self._token = threading.Lock()
        self._token.acquire()

    def park(self, timeout: float | None = None) -> None:
        """Returns at once if `unpark` has come since the last time."""
        self._token.acquire(timeout=-1 if timeout is None else timeout)

    def unpark(self) -> None:
        """Call it with the engine's lock."""
        if self._token.locked():
            self._token.release()
