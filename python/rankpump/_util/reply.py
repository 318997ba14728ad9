"""An answer that one thread gives, and that others wait for."""

import sys
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from rankpump._util.parker import Parker

_T = TypeVar("_T")

_SIGNAL_CHECK = 0.05


class Reply(Generic[_T]):
    """Unlike a `Future`, it shares no lock with its waiters, so Ctrl-C in one of them cannot hold up the answer."""

    _value: _T

    def __init__(self) -> None:
        self.is_done = False
        self._error: BaseException | None = None
        self._wakers: list[Callable[[], object]] = []

    def set(self, value: _T) -> None:
        self._value = value
        self._finish()

    def fail(self, error: BaseException) -> None:
        self._error = error
        self._finish()

    def set_from(self, work: Callable[[], _T]) -> None:
        """The answer is what `work` returns or raises."""
        try:
            self._value = work()
        except BaseException as error:
            self._error = error
        self._finish()

    def on_done(self, wake: Callable[[], object]) -> None:
        """Calls `wake` when there is an answer: on either thread, and perhaps on both."""
        self._wakers.append(wake)
        if self.is_done:
            wake()

    def get(self) -> _T:
        """Waits for the answer, and returns or raises it."""
        if not self.is_done:
            self._wait()
        if self._error:
            raise self._error
        return self._value

    def _wait(self) -> None:
        parker = Parker()
        self.on_done(parker.unpark)
        # Only the main thread runs signal handlers. A signal that comes just before its wait does not end that wait,
        # so its first wait is short. On Windows no signal ends a wait, so all are.
        timeout = _SIGNAL_CHECK if threading.get_ident() == threading.main_thread().ident else None
        while not self.is_done:
            parker.park(timeout)
            timeout = timeout if sys.platform == "win32" else None

    def _finish(self) -> None:
        self.is_done = True
        for wake in self._wakers:
            wake()
