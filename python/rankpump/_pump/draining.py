"""The first half of a close: reads what is waiting in the pipes, and gives the sinks a limited time to write it."""

from rankpump._engine.interface import Engine
from rankpump._pump.results import Results
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.table import RankTable
from rankpump._pump.waiters import PUMP_ITSELF, Waiters
from rankpump._util.deadline import Deadline
from rankpump._util.steps import Steps, Until

_ALLOWANCE = 128 << 10  # read beyond what a pipe says it holds, because a pseudo-terminal tells of only a part
_LAST_CHANCE = 1.0  # for healthy sinks, whose streams a stuck sink had paused until the deadline


class Drainer:
    def __init__(self, engine: Engine, table: RankTable, sinks: SinkSet, waiters: Waiters, results: Results) -> None:
        self._engine, self._table, self._sinks, self._waiters, self._results = engine, table, sinks, waiters, results

    def drain(self, deadline: Deadline) -> Steps[None]:
        """Afterwards each queue that a wait would wait for is either empty or abandoned."""
        marks = {queue: queue.mark() for queue in self._sinks.queues if queue.is_awaited}
        for rank in self._table.ranks():
            if rank.finish_files:
                rank.finish_files("closed")
            elif keys := rank.open_stream_keys():
                self._engine.end_streams(keys, "closed", 0, _ALLOWANCE)
        if not (yield from self._read_and_write(deadline)):
            for queue in self._sinks.queues:
                if queue.is_awaited and (queue.is_blocked() or not queue.has_reached(marks[queue])):
                    queue.abandon()
                elif queue.is_blocked():
                    queue.cut_off()
            keys = [key for rank in self._table.ranks() for key in rank.open_stream_keys()]
            self._engine.end_streams(keys, "closed", 0, _ALLOWANCE)
            yield from self._read_and_write(Deadline(_LAST_CHANCE))
        for queue in marks:
            if queue.is_behind():
                queue.abandon()

    def _read_and_write(self, deadline: Deadline) -> Steps[bool]:
        are_read = yield from self._waiters.wait(
            Until(lambda: not self._table.has_open_streams(), deadline), PUMP_ITSELF
        )
        return are_read and (yield from self._results.until_written(deadline))
