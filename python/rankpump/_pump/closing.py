"""The steps of a close: read what is waiting, let the sinks write it, and free everything."""

import math
from collections.abc import Callable

from rankpump._engine.interface import Engine
from rankpump._pump.flushing import PTY_ALLOWANCE
from rankpump._pump.intake import Intake
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.stopping import Stopper, Timeout
from rankpump._pump.stuck_sinks import StuckSinks
from rankpump._sinks.queue import SinkQueue
from rankpump._state.pump_loop import Closing, Drained, PumpLoop
from rankpump._state.table import RankTable
from rankpump._util.waiting import Deadline, Steps, Until, UntilRead, wait_and_tell

_HEALTHY_TIME = 0.25  # what a healthy sink or thread needs at most; even `close(0)` allows it
_LAST_CHANCE = 1.0  # for healthy sinks, whose streams a stuck sink had paused until the deadline
_LOGGING_TIME = 2.0  # for a loss to be logged: on a busy machine, the first import of `logging` is slow


class RanksGone:
    """An event of the close: all ranks have ended. A handler adds the work that may block, which is then awaited."""

    def __init__(self) -> None:
        self.cleanups: list[Callable[[], None]] = []


class Closer:
    def __init__(
        self, engine: Engine, loop: PumpLoop, table: RankTable, sinks: SinkSet, intake: Intake, stopper: Stopper
    ) -> None:
        self._engine, self._table, self._sinks, self._intake = engine, table, sinks, intake
        self._loop, self._stopper, self.stuck_sinks = loop, stopper, StuckSinks(loop, table, sinks)
        self.tells_of_losses = True
        self._deadline = Deadline(None)
        self._is_under_way = self._is_hurried = False

    def hurry(self) -> None:
        """Cuts the wait for a stuck sink short. The healthy ones still get everything."""
        self._is_hurried, self._deadline.at = True, min(self._deadline.at, Deadline(_HEALTHY_TIME).at)

    def close(self, timeout: Timeout) -> Steps[None]:
        """Closes the pump. If a close is under way, it waits for that one, which gets the earlier deadline.

        By default there is no deadline, and it gives up only on a sink that is stuck.
        """
        if timeout is ...:
            self.stuck_sinks.watch()
            timeout = None
        timeout = _HEALTHY_TIME if self._is_hurried else timeout if timeout is None else max(timeout, _HEALTHY_TIME)
        self._deadline.at = min(Deadline(timeout).at, self._deadline.at if self._is_under_way else math.inf)
        if self._is_under_way:
            yield Until(lambda: not self._is_under_way)
        if self._loop.is_closed:
            return
        self._is_under_way = self._loop.is_closing = True
        try:
            self._loop.publish(Closing())
            yield Until(lambda: not self._intake.being_added)
            yield from self._drain()
            yield from self._sinks.check_files(is_final=True)
            yield from self._free()
            yield from self._report()
        finally:
            self._is_under_way = False
        self._loop.is_closed = True
        self._loop.end()

    def _drain(self) -> Steps[None]:
        """Reads and writes what is left. Afterwards each queue that empties itself is empty or dropped."""
        marks = {queue: queue.mark() for queue in self._sinks.queues if queue.empties_itself}
        for rank in self._table.ranks():
            if rank.finish_files:
                rank.finish_files("closed")
            elif keys := rank.open_stream_keys():
                self._engine.end_streams(keys, "closed", 0, PTY_ALLOWANCE)
        if not (yield from self._read_and_write(self._deadline)):
            for queue in self._sinks.queues:
                if queue.empties_itself and (queue.is_blocked() or not queue.has_reached(marks.get(queue, 0))):
                    queue.drop_all()
                elif queue.is_blocked():
                    queue.refuse_new()
            self._engine.end_streams(list(self._table.open_streams), "closed", 0, PTY_ALLOWANCE)
            yield from self._read_and_write(Deadline(_LAST_CHANCE))
        for queue in filter(SinkQueue.is_behind, marks):
            queue.drop_all()

    def _read_and_write(self, deadline: Deadline) -> Steps[bool]:
        if not (yield from wait_and_tell(UntilRead(lambda: not self._table.open_streams, deadline), self._tell)):
            return False
        return (yield from wait_and_tell(Until(self._sinks.are_written(), deadline), self._tell))

    def _tell(self) -> None:
        behind = (sink for queue, sink in self._sinks.queues.items() if queue.empties_itself and queue.is_behind())
        if names := " and ".join(dict.fromkeys(map(repr, behind))):
            self._loop.warn(f"waiting{self._deadline.describe_left()} for {names} to take the last output")

    def _free(self) -> Steps[None]:
        self._loop.is_drained = True
        self._loop.publish(Drained())
        yield from self._loop.on_helper("close", self._engine.close)
        self._stopper.kill_all()
        self._intake.exits.reap_all()
        self._table.end_all()
        self._loop.publish(gone := RanksGone())
        for cleanup in gone.cleanups:
            yield from self._loop.on_helper("close", cleanup)
        yield Until(lambda: not self._intake.own_sinks.closing)
        yield Until(lambda: not self._loop.helpers, Deadline(_HEALTHY_TIME))

    def _report(self) -> Steps[None]:
        """Stores the result, and logs any loss: after an exception or at the exit, nobody looks at the result."""
        self._sinks.settle_losses()
        slow = {sink for queue, sink in self._sinks.queues.items() if queue.was_given_up}
        deadline = Deadline(_LOGGING_TIME)
        for sink, count in self._sinks.lost().items():
            if sink in slow and self.tells_of_losses:
                self._loop.warn(f"{sink!r} lost {count:,} bytes: it had not taken them when the pump closed")
        yield Until(self._loop.has_logged_all, deadline)
        yield from self._sinks.store(self._table.attempt, is_last=True)
