"""A pump's sinks and their queues: it tells the sinks what happens, and sums up what they have written and lost."""

from collections.abc import Sequence
from typing import cast

from rankpump._engine.interface import Engine, Route
from rankpump._pump.pump_loop import PumpLoop
from rankpump._pump.table import Attempt, AttemptReplaced, RankAdded, StreamState
from rankpump._results.names import Sink
from rankpump._results.result import Result, SinkError
from rankpump._sinks.base import BaseSink
from rankpump._sinks.host import QueueSpec, SinkQueue
from rankpump._util.waiting import Condition, Steps, Until


class SinkFailed:
    """An event: one of a sink's queues has an error, and has dropped its backlog."""


def unused_sinks(given: Sequence[Sink]) -> list[BaseSink]:
    for sink in given:
        if not isinstance(sink, BaseSink):
            raise TypeError(f"{sink!r} is not a sink, such as Console() or LogDir(path)")
        if sink._given_host or given.count(sink) > 1:
            raise ValueError(f"{sink!r} is in use already: a sink serves one pump or job")
    return cast(list[BaseSink], list(given))


class SinkSet:
    def __init__(self, engine: Engine, loop: PumpLoop) -> None:
        self.all: list[BaseSink] = []  # those that have been opened
        self.queues: dict[SinkQueue, BaseSink] = {}  # in the order of their numbers, each with its sink
        self._engine, self._loop = engine, loop
        self._final_lost: dict[Sink, int] | None = None
        self._is_storing = False
        loop.subscribe(RankAdded, self._on_added)
        loop.subscribe(AttemptReplaced, self._on_replaced)

    def open_queue(self, sink: BaseSink, spec: QueueSpec) -> SinkQueue:
        """On the thread that makes the pump."""
        queue = SinkQueue(self._engine, spec, self._loop.post, lambda: self._loop.publish(SinkFailed()))
        self.queues[queue] = sink
        if spec.consumer:
            self._loop.start_helper("sink", queue.feed_consumer, holds_up_waits=True)
        return queue

    def add_routes(self, stream: StreamState, routes: list[Route]) -> None:
        """On the starter. It appends, so that after an error the caller has the files that were opened until then."""
        for sink in self.all:
            if sink._selects(stream.facts):
                stream.keep = max(stream.keep, sink._bytes_to_keep)
                if route := sink._route(stream.facts):
                    routes.append(route)
                    stream.log = sink._log_path(stream.facts) or stream.log

    def before_adding(self) -> None:
        """On the starter."""
        for sink in self.all:
            sink._before_adding()

    def are_written(self, only_durable: bool = False) -> Condition:
        """A condition that holds once all that the queues have been given until now is written."""
        chosen = (queue for queue, sink in self.queues.items() if sink._is_durable or not only_durable)
        marks = [(queue, queue.mark()) for queue in chosen if queue.empties_itself]
        return lambda: all(queue.has_reached(position) for queue, position in marks)

    def failed(self) -> list[SinkQueue]:
        return [queue for queue in self.queues if queue.error]

    def lost(self) -> dict[Sink, int]:
        if self._final_lost is not None:
            return dict(self._final_lost)
        lost: dict[Sink, int] = {}
        for queue, sink in self.queues.items():
            if count := queue.lost():
                lost[sink] = lost.get(sink, 0) + count
        return lost

    def settle_losses(self) -> None:
        """At the close. A write that is stuck may get through later, but the result no longer changes."""
        self._final_lost = self.lost()

    def error(self, result: Result) -> SinkError | None:
        if not (failed := self.failed()):
            return None
        causes = {self.queues[queue]: self.queues[queue]._describe_failure(queue) for queue in reversed(failed)}
        lines = (f"{sink!r} failed and lost {result.lost.get(sink, 0):,} bytes: {why}" for sink, why in causes.items())
        error = SinkError("\n".join(lines))
        error.sink, error.result, error.__cause__ = self.queues[failed[0]], result, failed[0].error
        return error

    def store(self, attempt: Attempt) -> Steps[Result | None]:
        """Gives the attempt's result to the sinks that store one. If there are any, it returns that result."""
        storing = [sink for sink in self.all if sink._stores_result]
        yield Until(lambda: not self._is_storing)  # or an older result could be written over a newer one
        if not storing or self._loop.is_closed or self._loop.crash:
            return None
        result = attempt.result(self.lost())

        def store_in_all() -> None:
            try:
                for sink in storing:
                    sink._store(result, attempt.number)
            finally:
                self._is_storing = False  # here, since these steps are dropped if their caller is interrupted

        self._is_storing = True
        yield from self._loop.on_helper("store", store_in_all)
        return result

    def _on_added(self, event: RankAdded) -> None:
        streams = [stream.facts for stream in event.rank.streams.values()]
        for sink in self.all:
            sink._added(event.rank.number, streams)

    def _on_replaced(self, event: AttemptReplaced) -> None:
        for sink in self.all:
            sink._attempt_replaced(event.earlier)
