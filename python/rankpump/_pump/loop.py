"""The pump's Python thread: it takes the engine's events and runs the timers. Nothing on it may block."""

from __future__ import annotations

import heapq
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from rankpump._engine.interface import Engine, Event
from rankpump._pump.waiters import Waiters
from rankpump._util import threads
from rankpump._util.deadline import Deadline
from rankpump._util.parker import LONGEST_WAIT, Parker

_GATHERING_TIME = 0.02

_Action = Callable[[], object]
_T = TypeVar("_T")


class Loop:
    def __init__(self, engine: Engine, monitor: Waiters, handle: Callable[[list[Event]], None]) -> None:
        self._engine, self._monitor, self._handle = engine, monitor, handle
        self._timers: list[tuple[float, int, _Action]] = []
        self._sequence = itertools.count()
        self._calls: deque[_Action] = deque()
        self._last_action: _Action | None = None
        self._closed = self._has_ended = False
        self._closer = Parker()
        self.is_gathering = False
        """Set while ranks are being started. Waking for each event would take the GIL from that work all the time."""
        self.thread = threads.start("supervise", self._run)

    def call(self, action: Callable[[], _T]) -> _T:
        """Runs `action` with the lock, where Ctrl-C cannot break in: it could make a `Popen` lose its exit code.

        A thread that the supervisor would wait for, as a signal handler's may be, runs it itself.
        """
        results: list[_T] = []
        errors: list[Exception] = []

        def run() -> None:
            try:
                results.append(action())
            except Exception as error:
                errors.append(error)

        self._monitor.check()
        try:
            self._calls.append(run)
            self._engine.wake()
        except BaseException:
            self._engine.wake()
            raise
        if not (self._monitor.is_held_here() or threading.current_thread() is self.thread):
            self._monitor.wait(lambda: results or errors or self._has_ended, Deadline(None))
        if not (results or errors):
            self._run_calls()
        if errors:
            raise errors.pop()
        return results[0]

    def call_later(self, delay: float, action: _Action) -> None:
        """Runs `action` with the lock."""
        with self._monitor.lock:
            due = time.monotonic() + delay
            if not self._timers or due < self._timers[0][0]:
                self._engine.wake()  # first, so that Ctrl-C cannot leave a timer that the thread does not know of
            heapq.heappush(self._timers, (due, next(self._sequence), action))

    def close(self, last_action: _Action) -> None:
        """Ends the thread with `last_action`, which does not get the lock. Another call only waits for that."""
        if not self._closed:
            self._last_action, self._closed = last_action, True
        self._engine.wake()
        while not self._has_ended:  # not `join` alone: in some Pythons, one that was interrupted never waits again
            self._closer.park(threads.INTERRUPTIBLE_WAIT)
        self.thread.join()
        self._finish()  # if a crash ended the thread

    def _run(self) -> None:
        timeout = None
        try:
            while not self._closed:
                if self.is_gathering:
                    time.sleep(_GATHERING_TIME)
                timeout = self._turn(timeout)
            self._turn(0)
            self._finish()
        except BaseException as error:
            self._monitor.crash = error
        self._has_ended = True
        self._closer.unpark()
        self._monitor.notify()

    def _turn(self, timeout: float | None) -> float | None:
        """Says how long the next may wait."""
        events = self._engine.events(timeout)
        with self._monitor.lock:
            self._handle(events)
            self._run_calls()
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now:
                heapq.heappop(self._timers)[2]()
            self._monitor.notify()
            return min(max(0.0, self._timers[0][0] - now), LONGEST_WAIT) if self._timers else None

    def _run_calls(self) -> None:
        with self._monitor.lock:
            while self._calls:
                self._calls.popleft()()

    def _finish(self) -> None:
        action, self._last_action = self._last_action, None
        if action:
            action()
        with self._monitor.lock:
            self._timers.clear()
