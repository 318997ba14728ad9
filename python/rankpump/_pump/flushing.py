"""The steps of a flush: read what the ranks have written until now, and wait for the sinks to take it."""

from rankpump._engine.interface import Engine
from rankpump._pump.waiters import Waiters
from rankpump._state.pump_loop import PumpLoop
from rankpump._util.waiting import Condition, Deadline, Steps, Until, UntilRead, pause

PTY_ALLOWANCE = 128 << 10
"""Extra bytes to read from a stream that is to be emptied, since a pty reports fewer than it holds."""


class Flushing:
    """An event of a flush. A source that we read ourselves adds a condition that holds once it has caught up."""

    def __init__(self) -> None:
        self.conditions: list[Condition] = []


class Flusher:
    """The engine catches up in rounds, one at a time. Flushes that come during a round share the next."""

    def __init__(self, engine: Engine, loop: PumpLoop, waiters: Waiters) -> None:
        self._engine, self._loop, self._waiters = engine, loop, waiters
        self._rounds_begun = self._rounds_wanted = self._rounds_done = 0

    def flush(self, deadline: Deadline) -> Steps[None]:
        wanted = self._rounds_wanted = self._rounds_begun + 1
        self._loop.publish(event := Flushing())
        self._begin_round_if_due()

        def is_read() -> bool:
            return self._loop.is_closed or (self._rounds_done >= wanted and all(holds() for holds in event.conditions))

        if not (yield UntilRead(is_read, deadline)):
            raise TimeoutError("timed out waiting for the ranks' output to be read")
        if not (yield Until(self._waiters.are_written(), deadline)):
            raise TimeoutError("timed out waiting for the sinks to be written")
        yield from pause(0)  # the loop first runs what the sinks' threads have just posted, such as a handshake's line

    def on_caught_up(self) -> None:
        self._rounds_done += 1
        self._begin_round_if_due()

    def _begin_round_if_due(self) -> None:
        if self._rounds_done == self._rounds_begun < self._rounds_wanted and not self._loop.is_closing:
            self._rounds_begun += 1
            self._engine.catch_up(PTY_ALLOWANCE)
