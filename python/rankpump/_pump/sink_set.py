"""A pump's sinks and their queues: it tells the sinks what happens, and sums up what they have written and lost."""

import functools
from collections.abc import Callable, Sequence

from rankpump._engine.interface import Engine, Route
from rankpump._pump.events import AttemptReplaced, Drained, Events, RankAdded, SinkFailed
from rankpump._pump.helpers import Helpers
from rankpump._pump.loop import Loop
from rankpump._pump.state import StreamState
from rankpump._results.sink import Sink
from rankpump._sinks.base import BaseSink
from rankpump._sinks.facts import StreamFacts
from rankpump._sinks.host import Host
from rankpump._sinks.queue import QueueSpec, SinkQueue
from rankpump._util.steps import Condition


def unused_sinks(given: Sequence[Sink]) -> list[BaseSink]:
    sinks: list[BaseSink] = []
    for sink in given:
        if not isinstance(sink, BaseSink):
            raise TypeError(f"{sink!r} is not a sink, such as Console() or LogDir(path)")
        if sink._given_host or sink in sinks:
            raise ValueError(f"{sink!r} is in use already: a sink serves one pump or job")
        sinks.append(sink)
    return sinks


class SinkSet:
    def __init__(self, sinks: list[BaseSink], engine: Engine, loop: Loop, helpers: Helpers, events: Events) -> None:
        self.all = sinks
        self.storing: list[BaseSink] = []  # those that store the result, once the pump is made
        self.queues: dict[SinkQueue, BaseSink] = {}  # in the order of their numbers, each with its sink
        self._engine, self._loop, self._helpers, self._events = engine, loop, helpers, events
        self._final_lost: dict[Sink, int] | None = None
        events.subscribe(RankAdded, self._on_added)
        events.subscribe(AttemptReplaced, self._on_replaced)
        events.subscribe(Drained, self._on_drained)

    # On the thread that makes the pump:

    def open(self, new_host: Callable[[BaseSink], Host]) -> None:
        """If one fails, the pump goes on to close with only those before it."""
        given, self.all[:] = list(self.all), []
        for sink in given:
            sink._given_host = new_host(sink)
            try:
                sink._open()
            except BaseException:
                sink._given_host = None
                raise
            self.all.append(sink)
        self.storing = [sink for sink in given if sink._stores_result]

    def open_queue(self, sink: BaseSink, spec: QueueSpec) -> SinkQueue:
        queue = SinkQueue(self._engine, spec, self._loop.post, functools.partial(self._events.publish, SinkFailed()))
        self.queues[queue] = sink
        if spec.consumer:
            self._helpers.start("sink", queue.feed_consumer, is_awaited=True)
        return queue

    def set_free(self) -> None:
        """The pump could not be made, so the sinks may serve another."""
        for sink in self.all:
            sink._given_host = None

    # On the starter:

    def before_adding(self) -> None:
        for sink in self.all:
            sink._before_adding()

    def add_routes(self, stream: StreamState, routes: list[Route]) -> None:
        """It appends to `routes`, so that after an error the caller has the files that were opened until then."""
        for sink in self.all:
            if sink._selects(stream.facts):
                stream.keep = max(stream.keep, sink._bytes_to_keep)
                if route := sink._route(stream.facts):
                    routes.append(route)
                    stream.log = sink._log_path(stream.facts) or stream.log

    def withdraw(self, stream: StreamFacts) -> None:
        for sink in self.all:
            sink._withdraw(stream)

    def margin(self, stream: StreamFacts) -> int:
        return max((sink._margin(stream) for sink in self.all if sink._selects(stream)), default=0)

    def files_per_stream(self) -> int:
        return sum(sink._files_per_stream for sink in self.all)

    # On the loop:

    def terminals(self) -> list[int]:
        return [descriptor for sink in self.all for descriptor in sink._terminals()]

    def by_queue_number(self, number: int) -> tuple[SinkQueue, BaseSink]:
        return list(self.queues.items())[number]

    def are_written(self, only_durable: bool = False) -> Condition:
        """A condition that holds once all that the queues have been given until now is written."""
        chosen = (queue for queue, sink in self.queues.items() if sink._is_durable or not only_durable)
        marks = [(queue, queue.mark()) for queue in chosen if queue.is_awaited]
        return lambda: all(queue.has_reached(position) for queue, position in marks)

    def failed_queues(self) -> list[SinkQueue]:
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

    def _on_added(self, event: RankAdded) -> None:
        streams = [stream.facts for stream in event.rank.streams.values()]
        facts = streams[0].rank if streams else event.rank.facts()
        for sink in self.all:
            sink._added(facts, streams)

    def _on_replaced(self, event: AttemptReplaced) -> None:
        for sink in self.all:
            sink._attempt_replaced(event.earlier)

    def _on_drained(self, event: Drained) -> None:
        for sink in self.all:
            sink._closing()
