"""The base of the sinks whose records Python takes from the engine and turns into `Line`s."""

from rankpump._engine.interface import Route
from rankpump._sinks.base import Overflow, QueuedSink, Ranks
from rankpump._sinks.facts import StreamFacts
from rankpump._sinks.line import Origin
from rankpump._sinks.queue import SinkQueue
from rankpump._sinks.selection import Selection, Texts


class PulledSink(QueuedSink):
    _queue: SinkQueue
    _form = "lines"

    def __init__(
        self, ranks: Ranks, streams: Texts, selection: Selection, overflow: Overflow, spill_limit: int
    ) -> None:
        super().__init__(ranks, streams, overflow, spill_limit)
        self._selection = selection
        self._origins: dict[int, Origin] = {}  # by tag, until the stream's end has been taken

    def _route(self, stream: StreamFacts) -> Route:
        rank = stream.rank
        self._origins[stream.key] = Origin(rank.number, stream.name, rank.attempt, self._selection.encoding)
        return self._selection.route(self._queue.number, stream.key, self._form)

    def _withdraw(self, stream: StreamFacts) -> None:
        self._origins.pop(stream.key, None)
