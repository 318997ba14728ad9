"""Gives up on slow sinks, for a launcher that has been told to end and must not wait for them for ever."""

import time

from rankpump._pump.loop import Loop
from rankpump._pump.sink_set import SinkSet
from rankpump._pump.table import RankTable
from rankpump._results.sink import Sink
from rankpump._sinks.queue import SinkQueue
from rankpump._util.steps import Steps, pause

_STUCK_AFTER = 10.0
_CHECK = 0.1


class Hurry:
    """Once the ranks' processes are gone, it abandons a queue that is stuck, and a sink whose time has run out."""

    def __init__(self, loop: Loop, table: RankTable, sinks: SinkSet) -> None:
        self._loop, self._table, self._sinks = loop, table, sinks
        self._has_begun = False
        self._time_limits: dict[Sink, float] = {}  # counted from when the processes are gone

    def begin(self, time_limits: dict[Sink, float]) -> None:
        """A later call can only shorten a limit."""
        for sink, limit in time_limits.items():
            self._time_limits[sink] = min(limit, self._time_limits.get(sink, limit))
        if not self._has_begun:
            self._has_begun = True
            self._loop.spawn(self._watch())

    def _watch(self) -> Steps[None]:
        yield from pause(_CHECK)
        while self._table.attempt.running_processes:
            yield from pause(_CHECK)
        began = time.monotonic()
        progress: dict[SinkQueue, tuple[int, float]] = {}  # each queue's position, and since when it has been there
        while True:
            now = time.monotonic()
            for queue, sink in self._sinks.queues.items():
                position, since = progress.get(queue, (-1, now))
                if not queue.is_behind() or queue.settled() != position:
                    progress[queue], since = (queue.settled(), now), now
                is_late = sink in self._time_limits and now >= began + self._time_limits[sink]
                if queue.is_behind() and (is_late or now >= since + _STUCK_AFTER):
                    queue.abandon()
            yield from pause(_CHECK)
