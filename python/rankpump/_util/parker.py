"""Lets one thread sleep until another wakes it, like Rust's `thread::park`."""

import contextlib
from queue import Empty, SimpleQueue

LONGEST_WAIT = 1e6
"""Locks and selectors refuse much longer timeouts, so a longer wait is made of several."""


class Parker:
    """It holds no lock between calls, so Ctrl-C or a signal handler may break into any of them.

    It is a queue and not a lock, because free-threaded Python yields the processor up to 40 times before it sleeps
    on a lock. With busy cores each yield costs a time slice.
    """

    def __init__(self) -> None:
        self._tokens: SimpleQueue[None] = SimpleQueue()

    def park(self, timeout: float | None = None) -> None:
        """Returns at once if `unpark` has come since the last time. It may return early, so call it in a loop."""
        with contextlib.suppress(Empty):
            self._tokens.get(timeout=None if timeout is None else min(timeout, LONGEST_WAIT))

    def unpark(self) -> None:
        if self._tokens.empty():
            self._tokens.put(None)
