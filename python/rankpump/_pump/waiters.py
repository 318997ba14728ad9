"""A pump's one lock, and every wait on it, for threads and for asyncio alike."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

from rankpump._results.errors import Error, StateError
from rankpump._util.deadline import Deadline
from rankpump._util.locks import Lock, is_held_here
from rankpump._util.parker import LONGEST_WAIT, Parker
from rankpump._util.threads import INTERRUPTIBLE_WAIT

Condition = Callable[[], object]
"""Called with the lock, on any thread. It must be quick."""

_FIRST_WAIT = 0.05


class Waiters:
    def __init__(self) -> None:
        self.lock = Lock()
        self.forked = False
        self.crash: BaseException | None = None
        self._waiters: dict[Callable[[], object], Condition] = {}  # by the call that wakes each

    def check(self) -> None:
        """Call it before taking the lock, which another thread may have held at a fork."""
        if self.forked:
            raise StateError("this pump belongs to the parent process: a forked child must make its own")
        if self.crash:
            raise Error(f"rankpump has failed, which is a bug in it: {self.crash!r}") from self.crash

    def is_held_here(self) -> bool:
        """A signal handler has broken into one of our calls, so a wait would be for ever."""
        return is_held_here(self.lock)

    def notify(self) -> None:
        """Wakes those whose condition holds, and only those: a wake-up costs far more than a check."""
        with self.lock:
            for wake, condition in list(self._waiters.items()):
                if self.crash or condition():
                    wake()
                    self._waiters.pop(wake, None)

    def wait(self, condition: Condition, deadline: Deadline) -> bool:
        is_main = threading.get_ident() == threading.main_thread().ident
        # A signal that comes just before a lock's wait does not break it, so the first wait is short.
        most, longest = (_FIRST_WAIT, INTERRUPTIBLE_WAIT) if is_main else (LONGEST_WAIT, LONGEST_WAIT)
        parker = Parker()
        self.check()
        try:
            while (outcome := self._enlist(parker.unpark, condition, deadline)) is None:
                parker.park(deadline.left_within(most))
                most = longest
            return outcome
        finally:
            self._dismiss(parker.unpark)

    async def wait_async(self, condition: Condition, deadline: Deadline) -> bool:
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(woken.set)

        while True:
            woken.clear()
            self.check()
            timer = None if (left := deadline.left()) is None else loop.call_later(left, woken.set)
            try:
                if (outcome := self._enlist(wake, condition, deadline)) is not None:
                    return outcome
                await woken.wait()
            finally:
                self._dismiss(wake)
                if timer:
                    timer.cancel()

    def _enlist(self, wake: Callable[[], object], condition: Condition, deadline: Deadline) -> bool | None:
        """The wait's outcome, or None if there is none yet and `wake` will be called."""
        with self.lock:
            self.check()
            if condition():
                return True
            if deadline.left() == 0:
                return False
            self._waiters[wake] = condition
            return None

    def _dismiss(self, wake: Callable[[], object]) -> None:
        with self.lock:
            self._waiters.pop(wake, None)
