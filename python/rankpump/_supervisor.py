"""The pump's Python thread: it takes the engine's events and runs the timers. Nothing on it may block."""

from __future__ import annotations

import heapq
import itertools
import time
from collections.abc import Callable

from rankpump import _threads
from rankpump._engine import Engine, Event
from rankpump._monitor import Monitor

_GATHERING_TIME = 0.02


class Supervisor:
    def __init__(self, engine: Engine, monitor: Monitor, handle: Callable[[list[Event]], None]) -> None:
        self._engine, self._monitor, self._handle = engine, monitor, handle
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._sequence = itertools.count()
        self._closed = False
        self.is_gathering = False
        """Set while ranks are being started. Waking for each event would take the GIL from that work all the time."""
        self._thread = _threads.start("supervise", self._run)

    def call_later(self, delay: float, action: Callable[[], object]) -> None:
        """Runs `action` with the lock."""
        with self._monitor.lock:
            timer = (time.monotonic() + delay, next(self._sequence), action)
            heapq.heappush(self._timers, timer)
            if self._timers[0] is timer:
                self._engine.wake()

    def close(self) -> None:
        self._closed = True
        self._engine.wake()
        self._thread.join()
        self._timers.clear()

    def _run(self) -> None:
        timeout = None
        try:
            while not self._closed:
                if self.is_gathering:
                    time.sleep(_GATHERING_TIME)
                events = self._engine.events(timeout)
                with self._monitor.lock:
                    self._handle(events)
                    now = time.monotonic()
                    while self._timers and self._timers[0][0] <= now:
                        heapq.heappop(self._timers)[2]()
                    self._monitor.notify()
                    timeout = min(max(0.0, self._timers[0][0] - now), _threads.LONGEST_WAIT) if self._timers else None
        except BaseException as error:
            self._monitor.crash = error
            self._monitor.notify()
